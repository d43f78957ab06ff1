"""Generalised advantage estimation over generated tokens only.

`values[:, i]` is the value before token i. Whatever stands at a masked position is ignored, NaN
included, and outputs are zero there. The last token is terminal, also at a turn limit.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Shaped

Estimate = tuple[Float[Array, "batch time"], Float[Array, "batch time"]]


@jax.jit
def masked_gae(
    rewards: Float[ArrayLike, "batch time"],
    values: Float[ArrayLike, "batch time"],
    mask: Shaped[ArrayLike, "batch time"],
    gamma: float = 1.0,
    lam: float = 1.0,
) -> Estimate:
    """Advantages and returns, not whitened. The recursion jumps over masked positions."""
    rewards, values, mask = _prepare(rewards, values, mask)
    advantages = _sweep(rewards, values, mask, jnp.zeros_like(mask), gamma, lam)
    return advantages, advantages + values


@jax.jit
def bi_level_gae(
    rewards: Float[ArrayLike, "batch time"],
    values: Float[ArrayLike, "batch time"],
    mask: Shaped[ArrayLike, "batch time"],
    turn_end: Shaped[ArrayLike, "batch time"],
    gamma: float = 1.0,
    lam: float = 1.0,
    gamma_turn: float = 0.95,
    lam_turn: float = 1.0,
) -> Estimate:
    """GAE from turn to turn, then within each turn. Advantages and returns, not whitened.

    A turn is represented by its last token, which `turn_end` marks. A reward anywhere else in a
    turn reaches that turn's earlier tokens, and no earlier turn.
    """
    _check_shapes(mask=mask, turn_end=turn_end)
    rewards, values, mask = _prepare(rewards, values, mask)
    turn_end = jnp.asarray(turn_end).astype(bool) & mask
    by_turn = _sweep(rewards, values, turn_end, jnp.zeros_like(mask), gamma_turn, lam_turn)
    rewards = jnp.where(turn_end, by_turn + values, rewards)
    advantages = _sweep(rewards, values, mask, turn_end, gamma, lam)
    return advantages, advantages + values


def whiten(
    advantages: Float[Array, "*shape"], mask: Bool[Array, "*shape"]
) -> Float[Array, "*shape"]:
    """Zero mean and unit variance (with n - 1) over the whole batch's masked-in entries."""
    count = mask.sum()
    mean = jnp.where(mask, advantages, 0.0).sum() / jnp.maximum(count, 1)
    centred = jnp.where(mask, advantages - mean, 0.0)
    return centred * jax.lax.rsqrt((centred**2).sum() / jnp.maximum(count - 1, 1) + 1e-8)


def _prepare(rewards: ArrayLike, values: ArrayLike, mask: ArrayLike) -> tuple[Array, Array, Array]:
    _check_shapes(rewards=rewards, values=values, mask=mask)
    mask = jnp.asarray(mask).astype(bool)
    dtype = jnp.result_type(jnp.asarray(rewards), jnp.asarray(values), jnp.float32)
    rewards, values = (jnp.where(mask, jnp.asarray(x, dtype), 0) for x in (rewards, values))
    return rewards, values, mask


def _check_shapes(**arrays: ArrayLike) -> None:
    shapes = {name: jnp.asarray(array).shape for name, array in arrays.items()}
    if len(set(shapes.values())) > 1 or any(len(shape) != 2 for shape in shapes.values()):
        raise ValueError(f"arrays must share one [batch, time] shape, got {shapes}")


def _sweep(
    rewards: Float[Array, "batch time"],
    values: Float[Array, "batch time"],
    mask: Bool[Array, "batch time"],
    terminal: Bool[Array, "batch time"],
    gamma: float,
    lam: float,
) -> Float[Array, "batch time"]:
    def step(following: Array, token: tuple[Array, ...]) -> tuple[Array, Array]:
        reward, value, counts, is_terminal = token
        next_value, next_advantage = jnp.where(is_terminal, 0, following)
        advantage = reward + gamma * (next_value + lam * next_advantage) - value
        carried = jnp.where(counts, jnp.stack([value, advantage]), following)
        return carried, jnp.where(counts, advantage, 0)

    after_the_end = jnp.zeros((2, len(rewards)), rewards.dtype)
    tokens = (rewards.T, values.T, mask.T, terminal.T)
    return jax.lax.scan(step, after_the_end, tokens, reverse=True)[1].T
