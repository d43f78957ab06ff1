"""Ways to look at a run, and at an environment."""
