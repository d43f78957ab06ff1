"""Runs `vagen-jax demonstrate` with the code of this checkout."""

from _checkout import run

run("demonstrate")
