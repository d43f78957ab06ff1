"""`vagen-jax benchmark rollout` and `step`: how fast SmolVLM plays and learns."""
