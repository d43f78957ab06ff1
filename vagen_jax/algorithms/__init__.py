"""Pure array functions: advantage estimators, filters and losses."""

from vagen_jax.algorithms.filters import reward_variance, reward_variance_top_p
from vagen_jax.algorithms.gae_estimators import (
    bi_level_gae,
    gae,
    masked_gae,
    mixed_gae,
    turn_gae,
    whiten,
)
from vagen_jax.algorithms.groups import gigpo, grpo, grpo_mr
from vagen_jax.algorithms.meta_reasoning import meta_rewards

__all__ = [
    "bi_level_gae",
    "gae",
    "gigpo",
    "grpo",
    "grpo_mr",
    "masked_gae",
    "meta_rewards",
    "mixed_gae",
    "reward_variance",
    "reward_variance_top_p",
    "turn_gae",
    "whiten",
]
