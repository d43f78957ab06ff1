"""Other people's JAX environments, played as games of ours."""
