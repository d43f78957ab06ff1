"""Pure array functions: advantage estimators and losses."""

from vagen_jax.algorithms.gae import bi_level_gae, masked_gae

__all__ = ["bi_level_gae", "masked_gae"]
