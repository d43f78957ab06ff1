"""`vagen-jax compare`: every method on Sokoban, from shared cold starts."""
