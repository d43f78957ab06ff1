"""The HTML page on which `vagen-jax view` shows runs: their curves and their episodes."""
