"""Reads where a grid game's objects are off English, by rule. It never sees the truth."""

from vagen_jax.judge.exact.prose.reader import read_prose

__all__ = ["read_prose"]
