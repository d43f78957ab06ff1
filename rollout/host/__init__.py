"""The host driver, which steps Python or remote environments between the policy's turns."""
