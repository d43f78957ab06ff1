"""Runs `vagen-jax view` with the code of this checkout."""

from _checkout import run

run("view")
