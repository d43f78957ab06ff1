"""Scores what a policy says about the world against what is true."""

from vagen_jax.judge.games import exact_score

__all__ = ["exact_score"]
