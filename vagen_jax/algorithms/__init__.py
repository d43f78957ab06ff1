"""Pure array functions: advantage estimators and losses."""

from vagen_jax.algorithms.gae import bi_level_gae, masked_gae
from vagen_jax.algorithms.groups import grpo

__all__ = ["bi_level_gae", "grpo", "masked_gae"]
