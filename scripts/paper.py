"""Runs `vagen-jax paper` with the code of this checkout."""

from _checkout import run

run("paper")
