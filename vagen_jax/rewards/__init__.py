"""From a rollout's Trajectory to one that holds all its rewards."""
