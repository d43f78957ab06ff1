"""Runs `vagen-jax launch` with the code of this checkout."""

from _checkout import run

run("launch")
