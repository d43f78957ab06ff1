"""Runs `vagen-jax evaluate` with the code of this checkout."""

from _checkout import run

run("evaluate")
