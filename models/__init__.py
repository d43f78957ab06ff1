"""Policies in Flax NNX. They know no environment."""
