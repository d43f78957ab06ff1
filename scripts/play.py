"""Runs `vagen-jax play` with the code of this checkout."""

from _checkout import run

run("play")
