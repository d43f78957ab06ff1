"""The policy: a vision tower and a causal decoder in Flax NNX, which know of no environment."""
