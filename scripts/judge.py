"""Runs `vagen-jax judge` with the code of this checkout."""

from _checkout import run

run("judge")
