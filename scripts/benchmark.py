"""Runs `vagen-jax benchmark` with the code of this checkout."""

from _checkout import run

run("benchmark")
