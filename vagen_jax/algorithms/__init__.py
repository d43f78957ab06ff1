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
from vagen_jax.algorithms.groups import gigpo, grpo, grpo_mr, rloo
from vagen_jax.algorithms.losses import Tokens, cispo_loss, gspo_loss, ppo_loss
from vagen_jax.algorithms.meta_reasoning import meta_rewards

__all__ = [
    "Tokens",
    "bi_level_gae",
    "cispo_loss",
    "gspo_loss",
    "ppo_loss",
    "rloo",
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
