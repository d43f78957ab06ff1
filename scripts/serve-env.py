"""Runs `vagen-jax serve-env` with the code of this checkout."""

from _checkout import run

run("serve-env")
