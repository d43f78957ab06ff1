"""PPO's loss terms, token by token. The caller masks and averages them."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

_MAX_LOG_RATIO = 20.0  # Bounded before exp, so that one wild token cannot overflow the update.


def bounded_ratio(log_ratio: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    return jnp.exp(jnp.clip(log_ratio, -_MAX_LOG_RATIO, _MAX_LOG_RATIO))


def clipped_policy_loss(
    log_ratio: Float[Array, "*shape"],
    advantages: Float[Array, "*shape"],
    clip: float,
    clip_high: float,
    dual_clip: float,
) -> tuple[Float[Array, "*shape"], Bool[Array, "*shape"]]:
    """Returns PPO's clipped surrogate loss, and where clipping removed its gradient.

    `dual_clip` bounds the ratio where the advantage is negative, which the others leave open.
    """
    ratio = bounded_ratio(log_ratio)
    is_wild = (advantages < 0) & (ratio > dual_clip)
    ratio = jnp.where(is_wild, dual_clip, ratio)
    plain, bounded = -advantages * ratio, -advantages * jnp.clip(ratio, 1 - clip, 1 + clip_high)
    return jnp.where(bounded > plain, bounded, plain), (bounded > plain) | is_wild


def clipped_value_loss(
    values: Float[Array, "*shape"],
    old_values: Float[Array, "*shape"],
    returns: Float[Array, "*shape"],
    clip: float,
) -> Float[Array, "*shape"]:
    """Returns half the squared error of the values or of their clipped form, whichever is more."""
    bounded = jnp.clip(values, old_values - clip, old_values + clip)
    return 0.5 * jnp.maximum((values - returns) ** 2, (bounded - returns) ** 2)


def kl_to_reference(
    logprobs: Float[Array, "*shape"], reference_logprobs: Float[Array, "*shape"]
) -> Float[Array, "*shape"]:
    """Returns the k3 estimate of the KL, r - 1 - log r, where r is reference over policy."""
    log_ratio = jnp.clip(reference_logprobs - logprobs, -_MAX_LOG_RATIO, _MAX_LOG_RATIO)
    return jnp.expm1(log_ratio) - log_ratio
