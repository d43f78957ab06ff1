"""Runs `vagen-jax verify` with the code of this checkout."""

from _checkout import run

run("verify")
