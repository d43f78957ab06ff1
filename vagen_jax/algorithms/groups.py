"""Advantages with no critic: an episode against others on the same level."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

_ROUNDING = 1e-5  # Totals this close, for their size, are one sum in another order.


def grpo(
    rewards: Float[Array, "batch time"], mask: Bool[Array, "batch time"], group_size: int
) -> Float[Array, "batch time"]:
    """Each episode's total reward, standardised within its group, on all its masked-in tokens.

    A group is `group_size` consecutive rows. Its standard deviation divides by n - 1.
    """
    totals = jnp.where(mask, rewards, 0).sum(axis=1).reshape(-1, group_size)
    spread = totals.std(axis=1, ddof=1, keepdims=True)
    is_tied = spread <= _ROUNDING * abs(totals).max(axis=1, keepdims=True)
    scores = (totals - totals.mean(axis=1, keepdims=True)) / jnp.where(is_tied, jnp.inf, spread)
    return jnp.where(mask, scores.reshape(-1, 1), 0)
