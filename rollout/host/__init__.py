"""The host driver: episodes in Python or remote environments, with the device driver's turn."""
