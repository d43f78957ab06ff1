"""What both drivers hand on: a batch, which holds a `Trajectory` and each episode's history."""
