"""Runs `vagen-jax train` with the code of this checkout."""

from _checkout import run

run("train")
