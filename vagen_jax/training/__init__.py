"""The cold start and the RL loop."""
