"""Runs `vagen-jax plan` with the code of this checkout."""

from _checkout import run

run("plan")
