"""What a run will need, worked out before any of it is allocated."""
