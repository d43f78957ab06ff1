"""Sets of runs that compare methods: `vagen-jax compare` and `vagen-jax paper`."""
