"""The device mesh and its axes."""
