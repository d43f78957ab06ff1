"""What a run logs: metrics, episodes and trackers."""
