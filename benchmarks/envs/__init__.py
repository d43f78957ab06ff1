"""`vagen-jax benchmark envs` and `host`: how fast environments step."""
