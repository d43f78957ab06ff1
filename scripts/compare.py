"""Runs `vagen-jax compare` with the code of this checkout."""

from _checkout import run

run("compare")
