"""Runs `vagen-jax export` with the code of this checkout."""

from _checkout import run

run("export")
