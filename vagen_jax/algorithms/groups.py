"""Advantages with no critic: an episode against others on the same level."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

_EPSILON = 1e-6


def grpo(
    rewards: Float[Array, "batch time"], mask: Bool[Array, "batch time"], group_size: int
) -> Float[Array, "batch time"]:
    """Each episode's total reward, standardised within its group, on all its masked-in tokens.

    A group is `group_size` consecutive rows. Its standard deviation divides by n - 1.
    """
    totals = jnp.where(mask, rewards, 0).sum(axis=1).reshape(-1, group_size)
    # From the first member, so that equal totals give exactly zero and not magnified rounding.
    totals -= totals[:, :1]
    spread = totals.std(axis=1, ddof=1, keepdims=True) + _EPSILON
    scores = (totals - totals.mean(axis=1, keepdims=True)) / spread
    return jnp.where(mask, scores.reshape(-1, 1), 0)
