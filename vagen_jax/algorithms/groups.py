"""Estimators that need no critic, since they compare episodes or turns on the same level.

A group is `group_size` consecutive rows. Standard deviations divide by n - 1. `as_released` follows
a method's published code where that departs from its paper.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Integer

from vagen_jax.algorithms.gae_estimators import masked_gae
from vagen_jax.rollout.formats import META_TAGS

_ROUNDING = 1e-5  # Scores this close, for their size, are one sum in another order.


@partial(jax.jit, static_argnames=("group_size", "divide_by_std"))
def grpo(
    rewards: Float[Array, "batch time"],
    mask: Bool[Array, "batch time"],
    group_size: int,
    divide_by_std: bool = True,
) -> Float[Array, "batch time"]:
    """Returns GRPO's advantages: each episode's total reward, standardised within its group.

    Every position in `mask` gets its episode's advantage. An episode that has none is left out of
    its group's statistics.

    Raises:
        ValueError: if `group_size` is below 2, or does not divide the batch.
    """
    totals = jnp.where(mask, rewards, 0).sum(axis=1)
    group = _groups(len(totals), group_size)
    scores, _ = _standardise(totals, mask.any(axis=1), [group], divide_by_std)
    return jnp.where(mask, scores[:, None], 0)


@partial(jax.jit, static_argnames="group_size")
def rloo(
    rewards: Float[Array, "batch time"], mask: Bool[Array, "batch time"], group_size: int
) -> Float[Array, "batch time"]:
    """Returns each episode's total reward, less the mean of the others in its group."""
    centred = grpo(rewards, mask, group_size, divide_by_std=False)
    size = mask.any(axis=1).reshape(-1, group_size).sum(axis=1).repeat(group_size)[:, None]
    return centred * size / jnp.maximum(size - 1, 1)


@partial(jax.jit, static_argnames=("group_size", "divide_by_std", "as_released"))
def gigpo(
    rewards: Float[Array, "batch turn"],
    penalties: Float[Array, "batch turn"],
    played: Bool[Array, "batch turn"],
    anchors: Integer[Array, "batch turn word"],
    group_size: int,
    gamma: float = 0.95,
    step_weight: float = 1.0,
    divide_by_std: bool = True,
    as_released: bool = False,
) -> Float[Array, "batch turn"]:
    """Returns GiGPO's advantage for each turn: its episode's, plus `step_weight` times its own.

    A turn's own compares its discounted return with those of its group's turns from the same state.

    Args:
        penalties: The rewards, of 0 or less, for a malformed reply. `rewards` leave them out.
        anchors: A hash of the state before each turn.
    """
    if not as_released:
        rewards, penalties = rewards + penalties, jnp.zeros_like(penalties)
    to_go = masked_gae(rewards, jnp.zeros_like(rewards), played, gamma)[1] + penalties
    alike = [_groups(len(played), group_size)[:, None], *jnp.moveaxis(anchors, -1, 0)]
    by_turn, _ = _standardise(to_go, played, alike, divide_by_std)
    by_episode = _episode_advantages(
        rewards, penalties, played, group_size, divide_by_std, as_released
    )
    return by_episode + step_weight * by_turn


@partial(jax.jit, static_argnames=("group_size", "divide_by_std", "as_released"))
def grpo_mr(
    rewards: Float[Array, "batch turn"],
    penalties: Float[Array, "batch turn"],
    played: Bool[Array, "batch turn"],
    meta_rewards: Float[Array, "batch turn"],
    tags: Int[Array, "batch turn"],
    group_size: int,
    step_weight: float = 1.0,
    divide_by_std: bool = True,
    as_released: bool = False,
) -> Float[Array, "batch turn"]:
    """Returns the advantage of RLVMR's GRPO-MR for each turn: a mix of its episode's and its own.

    A turn's own compares its meta-reasoning reward with those of the turns that have the same tag.

    Args:
        penalties: The rewards, of 0 or less, for a malformed reply. `rewards` leave them out.
        tags: Indices into `META_TAGS`. A malformed reply has -1, and mask as `monitor`.
    """
    tags = jnp.where(tags < 0, META_TAGS.index("monitor"), tags)
    by_episode = _episode_advantages(
        rewards, penalties, played, group_size, divide_by_std, as_released
    )
    if not as_released:
        by_tag, _ = _standardise(meta_rewards + penalties, played, [tags], divide_by_std)
        return (by_episode + step_weight * by_tag) / (1 + step_weight)
    alike = [_groups(len(played), group_size)[:, None], tags]
    by_tag, is_alone = _standardise(meta_rewards, played, alike, divide_by_std)
    return by_episode + step_weight * jnp.where(is_alone, meta_rewards, by_tag)


def _episode_advantages(
    rewards: Float[Array, "batch turn"],
    penalties: Float[Array, "batch turn"],
    played: Bool[Array, "batch turn"],
    group_size: int,
    divide_by_std: bool,
    as_released: bool,
) -> Float[Array, "batch turn"]:
    """Returns each episode's advantage, on all its turns.

    The released code mask an episode once for each turn, with that turn's penalty.
    """
    if not as_released:
        return grpo(rewards, played, group_size, divide_by_std)
    scores = jnp.where(played, rewards, 0).sum(axis=1, keepdims=True) + penalties
    group = _groups(len(played), group_size)[:, None]
    return _standardise(scores, played, [group], divide_by_std)[0]


def _groups(batch: int, group_size: int) -> Int[Array, " batch"]:
    if group_size < 2 or batch % group_size:
        raise ValueError(f"group_size must be 2 or more and divide {batch}, got {group_size}")
    return jnp.arange(batch) // group_size


def _standardise(
    scores: Float[Array, "*shape"],
    mask: Bool[Array, "*shape"],
    keys: list[Integer[Array, "*#shape"]],
    divide_by_std: bool,
) -> tuple[Float[Array, "*shape"], Bool[Array, "*shape"]]:
    """Standardises each score among those with the same keys, and tells if it is the only one."""
    mask = mask.astype(bool)
    scores = jnp.where(mask, scores, 0.0)
    peers = _group_ids_by_key(
        [jnp.broadcast_to(key, scores.shape).ravel() for key in (mask, *keys)]
    )

    def total(values: Array) -> Array:
        return jax.ops.segment_sum(values.ravel(), peers, len(peers))[peers].reshape(scores.shape)

    size = total(jnp.ones_like(scores))
    centred = scores - total(scores) / size
    centred -= total(centred) / size  # What the first mean lost to rounding.
    spread = jnp.sqrt(total(centred**2) / jnp.maximum(size - 1, 1))
    is_tied = spread <= _ROUNDING * total(abs(scores)) / size
    scaled = centred / (spread + 1e-6) if divide_by_std else centred
    return jnp.where(is_tied, 0.0, scaled), mask & (size == 1)


def _group_ids_by_key(keys: list[Array]) -> Int[Array, " item"]:
    """Gives items with equal keys the same number. Sorting keeps the cost near linear."""
    *in_order, order = jax.lax.sort([*keys, jnp.arange(len(keys[0]))], num_keys=len(keys))
    differs = jnp.stack([key[1:] != key[:-1] for key in in_order]).any(axis=0)
    return jnp.zeros_like(order).at[order[1:]].set(jnp.cumsum(differs))
