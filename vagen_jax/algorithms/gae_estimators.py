"""Estimators that use a critic: generalised advantage estimation (GAE) and its multi-turn forms.

Each returns advantages, which are not whitened, and returns. `mask` marks the generated tokens, and
`values[:, i]` is the value before token i. Outputs are zero outside the mask, and all but `gae`
ignore whatever stands there, NaN included. The last token is terminal, also at a turn limit.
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
    """Runs GAE over the generated tokens alone, and jumps over the observations between them.

    Example:
        advantages, returns = masked_gae([[0, 0, 1]], [[0.5, 9, 0.5]], mask=[[1, 0, 1]])
        # Advantages are [[0.5, 0, 0.5]], and returns [[1, 0, 1]].
    """
    rewards, values, mask = _prepare(rewards, values, mask)
    advantages = _sweep(rewards, values, mask, jnp.zeros_like(mask), gamma, lam)
    return advantages, advantages + values


@jax.jit
def gae(
    rewards: Float[ArrayLike, "batch time"],
    values: Float[ArrayLike, "batch time"],
    mask: Shaped[ArrayLike, "batch time"],
    gamma: float = 1.0,
    lam: float = 1.0,
) -> Estimate:
    """Runs plain GAE over every token up to a row's last generated one, observations included."""
    _check_shapes(rewards=rewards, values=values, mask=mask)
    mask = jnp.asarray(mask).astype(bool)
    up_to_the_last = jax.lax.cummax(mask.astype(int), axis=1, reverse=True)
    advantages, returns = masked_gae(rewards, values, up_to_the_last, gamma, lam)
    return jnp.where(mask, advantages, 0), jnp.where(mask, returns, 0)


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
    """Runs VAGEN's Bi-Level GAE: from turn to turn, and then over the tokens within each turn.

    A turn is represented by its last token, which `turn_end` marks. A reward anywhere else in a
    turn reaches that turn's earlier tokens, and no earlier turn.
    """
    rewards, values, mask = _prepare(rewards, values, mask)
    turn_end = _ends(mask, turn_end)
    by_turn = _sweep(rewards, values, turn_end, jnp.zeros_like(mask), gamma_turn, lam_turn)
    rewards = jnp.where(turn_end, by_turn + values, rewards)
    advantages = _sweep(rewards, values, mask, turn_end, gamma, lam)
    return advantages, advantages + values


@jax.jit
def turn_gae(
    rewards: Float[ArrayLike, "batch time"],
    values: Float[ArrayLike, "batch time"],
    mask: Shaped[ArrayLike, "batch time"],
    turn_end: Shaped[ArrayLike, "batch time"],
    gamma_turn: float = 0.95,
    lam_turn: float = 1.0,
) -> Estimate:
    """Runs GAE from turn to turn, and gives every token its turn's advantage.

    Only a turn's last token, which `turn_end` marks, is read, and only that has a return.
    """
    rewards, values, mask = _prepare(rewards, values, mask)
    turn_end = _ends(mask, turn_end)
    by_turn = _sweep(rewards, values, turn_end, jnp.zeros_like(mask), gamma_turn, lam_turn)
    advantages = _sweep(by_turn, jnp.zeros_like(values), mask, turn_end, 1.0, 1.0)
    return advantages, jnp.where(turn_end, by_turn + values, 0)


@jax.jit
def mixed_gae(
    rewards: Float[ArrayLike, "batch time"],
    values: Float[ArrayLike, "batch time"],
    mask: Shaped[ArrayLike, "batch time"],
    turn_end: Shaped[ArrayLike, "batch time"],
    lam: float = 1.0,
    gamma_turn: float = 0.95,
    lam_turn: float = 0.95,
    mix: float = 0.75,
) -> Estimate:
    """Mixes two passes of GAE over the tokens: one that discounts between turns, and one without.

    `mix` is the share of the first, which applies `gamma_turn` and `lam_turn` after each token that
    `turn_end` marks.
    """
    rewards, values, mask = _prepare(rewards, values, mask)
    turn_end, never = _ends(mask, turn_end), jnp.zeros_like(mask)
    rates = jnp.where(turn_end, gamma_turn, 1.0), jnp.where(turn_end, lam_turn, lam)
    plain = _sweep(rewards, values, mask, never, 1.0, lam)
    advantages = plain + mix * (_sweep(rewards, values, mask, never, *rates) - plain)
    return advantages, advantages + values


def whiten(
    advantages: Float[Array, "*shape"],
    mask: Bool[Array, "*shape"],
    sample: Bool[Array, "*shape"] | None = None,
) -> Float[Array, "*shape"]:
    """Normalises advantages to zero mean and unit variance, and zeroes those outside `mask`.

    The statistics are over the whole batch's `sample`, or else its `mask`, and divide by n - 1.
    """
    sample = mask if sample is None else sample
    count = sample.sum()
    centred = advantages - jnp.where(sample, advantages, 0.0).sum() / jnp.maximum(count, 1)
    variance = (jnp.where(sample, centred, 0.0) ** 2).sum() / jnp.maximum(count - 1, 1)
    return jnp.where(mask, centred, 0.0) * jax.lax.rsqrt(variance + 1e-8)


def _prepare(rewards: ArrayLike, values: ArrayLike, mask: ArrayLike) -> tuple[Array, Array, Array]:
    _check_shapes(rewards=rewards, values=values, mask=mask)
    mask = jnp.asarray(mask).astype(bool)
    dtype = jnp.result_type(jnp.asarray(rewards), jnp.asarray(values), jnp.float32)
    rewards, values = (jnp.where(mask, jnp.asarray(x, dtype), 0) for x in (rewards, values))
    return rewards, values, mask


def _ends(mask: Bool[Array, "batch time"], turn_end: ArrayLike) -> Bool[Array, "batch time"]:
    _check_shapes(mask=mask, turn_end=turn_end)
    return jnp.asarray(turn_end).astype(bool) & mask


def _check_shapes(**arrays: ArrayLike) -> None:
    shapes = {name: jnp.asarray(array).shape for name, array in arrays.items()}
    if len(set(shapes.values())) > 1 or any(len(shape) != 2 for shape in shapes.values()):
        raise ValueError(f"arrays must share one [batch, time] shape, got {shapes}")


def _sweep(
    rewards: Float[Array, "batch time"],
    values: Float[Array, "batch time"],
    mask: Bool[Array, "batch time"],
    terminal: Bool[Array, "batch time"],
    gamma: Float[ArrayLike, "*#shape"],
    lam: Float[ArrayLike, "*#shape"],
) -> Float[Array, "batch time"]:
    """Returns the advantages of one backward pass, which starts anew at each `terminal` token."""

    def step(following: Array, token: tuple[Array, ...]) -> tuple[Array, Array]:
        reward, value, is_kept, is_terminal, gamma, lam = token
        next_value, next_advantage = jnp.where(is_terminal, 0, following)
        advantage = reward + gamma * (next_value + lam * next_advantage) - value
        carried = jnp.where(is_kept, jnp.stack([value, advantage]), following)
        return carried, jnp.where(is_kept, advantage, 0)

    after_the_end = jnp.zeros((2, len(rewards)), rewards.dtype)
    rates = (jnp.broadcast_to(rate, mask.shape).T for rate in (gamma, lam))
    tokens = (rewards.T, values.T, mask.T, terminal.T, *rates)
    return jax.lax.scan(step, after_the_end, tokens, reverse=True)[1].T
