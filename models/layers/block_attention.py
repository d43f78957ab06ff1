"""Attention over a packed row in plain XLA, one block of scores at a time.

It is FlashAttention's algorithm (Dao, 2023): blocks in which no query sees a key are skipped, and
the backward pass computes each block's scores again.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Bool, Float, Int

from vagen_jax.models.layers.attention import KEPT, MASKED_SCORE, wide_einsum

_BLOCK_PER_CHANNEL = 4  # A block's side, in head sizes. Smaller ones skip more, but take longer.

Queries = Float[Array, "block kv_head group*query size"]
Keys = Float[Array, "block kv_head size key"]


class Window(NamedTuple):
    """A sliding window in a packed row. A token's depth is its index in its own conversation."""

    oldest: Int[Array, "*row query"]  # The least depth that each query sees.
    depths: Int[Array, "*row key"]


def sees(
    slots: Int[Array, "*row query"],
    until: Int[Array, "*row key"],
    first: Array | int = 0,
    window: Window | None = None,
) -> Bool[Array, "*row query key"]:
    """Returns the mask of a packed row's queries, for the keys from slot `first` on.

    A key is seen from its own slot up to, and without, the slot that `until` gives for it.
    """
    own = first + jnp.arange(until.shape[-1])
    visible = (own <= slots[..., None]) & (slots[..., None] < until[..., None, :])
    if window is None:
        return visible
    return visible & (window.oldest[..., None] <= window.depths[..., None, :])


def needed_blocks(
    slots: Int[Array, "block query"], until: Int[Array, "key_block key"]
) -> Bool[Array, "block key_block"]:
    """Returns, for each block of queries, the blocks of keys in which it may see something."""
    first, last = slots.min(1)[:, None, None], slots.max(1)[:, None, None]
    return ((jnp.arange(until.size).reshape(until.shape) <= last) & (first < until)).any(-1)


class Schedule(NamedTuple):
    """For each block of queries or of keys, the blocks of the other side that it must read."""

    needed: Int[Array, "block other"]  # Only the first `length` of each.
    length: Int[Array, " block"]

    @classmethod
    def of(cls, is_needed: Bool[Array, "block other"]) -> "Schedule":
        return cls(jnp.argsort(~is_needed, stable=True), is_needed.sum(-1))


def pad_to_multiple(array: Array, multiple: int, mode: str = "constant") -> Array:
    """Pads the end of the first axis."""
    return jnp.pad(array, [(0, -len(array) % multiple)] + [(0, 0)] * (array.ndim - 1), mode)


class _Mask(NamedTuple):
    """A row's mask by block, and the blocks of keys that each block of queries must read."""

    slots: Int[Array, "block query"]
    until: Int[Array, "key_block key"]
    needed: Int[Array, "block key_block"]  # Only the first `length` of each.
    length: Int[Array, " block"]
    window: Window | None


@jax.jit  # So that it is traced once for all layers.
def attend_in_blocks(
    queries: Float[Array, "query head size"],
    keys: Float[Array, "slot kv_head size"],
    values: Float[Array, "slot kv_head size"],
    slots: Int[Array, " query"],
    until: Int[Array, " slot"],
    window: Window | None = None,
) -> Float[Array, "query head size"]:
    """Attends from the tokens at `slots` to those that they see."""
    (count, heads, size), kv_heads = queries.shape, keys.shape[1]

    def blocks(array: Array, mode: str = "constant") -> Array:
        number = -(-len(array) // (_BLOCK_PER_CHANNEL * size))
        side = -(-len(array) // (16 * number)) * 16  # In whole vectors.
        return pad_to_multiple(array, number * side, mode).reshape(number, side, *array.shape[1:])

    slots, until = blocks(slots, "edge"), blocks(until)
    is_needed = needed_blocks(slots, until)
    if window is not None:
        window = Window(blocks(window.oldest, "edge"), blocks(window.depths))
        is_needed &= window.oldest.min(1)[:, None] <= window.depths.max(1)
    mask = _Mask(slots, until, *Schedule.of(is_needed), window)

    grouped = blocks(queries * size**-0.5).swapaxes(1, 2).reshape(len(slots), kv_heads, -1, size)
    mixed = _mix(grouped, *(jnp.moveaxis(blocks(part), 1, -1) for part in (keys, values)), mask)
    return jax.lax.collapse(mixed.reshape(len(slots), heads, -1, size).swapaxes(1, 2), 0, 2)[:count]


@jax.custom_vjp
def _mix(queries: Queries, keys: Keys, values: Keys, mask: _Mask) -> Queries:
    return _mix_forward(queries, keys, values, mask)[0]


def _scores(queries: Array, keys: Keys, mask: _Mask, block: Array, key_block: Array) -> Array:
    scores = wide_einsum("kqd,kds->kqs", queries, keys[key_block])
    window = mask.window and Window(mask.window.oldest[block], mask.window.depths[key_block])
    visible = sees(mask.slots[block], mask.until[key_block], key_block * keys.shape[-1], window)
    by_head = scores.reshape(-1, *visible.shape)
    return jnp.where(visible, by_head, MASKED_SCORE).reshape(scores.shape)


_Saved = tuple[Queries, Keys, Keys, _Mask, Queries, Array]


def _mix_forward(queries: Queries, keys: Keys, values: Keys, mask: _Mask) -> tuple[Queries, _Saved]:
    def mix(block: Array) -> tuple[Array, Array]:
        own = queries[block]

        def read(number: Array, so_far: tuple[Array, ...]) -> tuple[Array, ...]:
            (mixed, total, old_peak), at = so_far, mask.needed[block, number]
            scores = _scores(own, keys, mask, block, at)
            peak = jnp.maximum(old_peak, scores.max(-1, keepdims=True))
            weights, fade = jnp.exp(scores - peak), jnp.exp(old_peak - peak)
            new = wide_einsum("kqs,kds->kqd", weights.astype(own.dtype), values[at])
            return fade * mixed + new, fade * total + weights.sum(-1, keepdims=True), peak

        # The first peak is far above a masked score, so that those weigh nothing.
        zeros = jnp.zeros((*own.shape[:2], 1))
        start = jnp.zeros(own.shape), zeros, zeros + MASKED_SCORE / 2
        mixed, total, peak = jax.lax.fori_loop(0, mask.length[block], read, start)
        return mixed / total, peak + jnp.log(total)

    results = jax.lax.map(mix, jnp.arange(len(queries)))
    mixed, log_total = checkpoint_name(results, KEPT)
    return mixed.astype(queries.dtype), (queries, keys, values, mask, mixed, log_total)


def _mix_backward(saved: _Saved, d_mixed: Queries) -> tuple[Queries, Keys, Keys, None]:
    queries, keys, values, mask, mixed, log_total = saved
    dtype, means = queries.dtype, (d_mixed * mixed).sum(-1, keepdims=True)

    def unmix(sums: tuple[Array, Array], block: Array) -> tuple[tuple[Array, Array], Array]:
        own, d_own = queries[block], d_mixed[block]
        # Transposed here, or XLA would transpose the larger blocks of scores.
        turned, d_turned = jax.lax.optimization_barrier((own.mT, d_own.mT))

        def read(number: Array, so_far: tuple[Array, ...]) -> tuple[Array, ...]:
            (d_queries, d_keys, d_values), at = so_far, mask.needed[block, number]
            weights = jnp.exp(_scores(own, keys, mask, block, at) - log_total[block])
            d_weights = wide_einsum("kqd,kds->kqs", d_own, values[at])
            d_scores = (weights * (d_weights - means[block])).astype(dtype)

            def plus(total: Array, small: Array, large: Array) -> Array:
                more = wide_einsum("kdq,kqs->kds", small, large)
                return jax.lax.dynamic_update_index_in_dim(total, total[at] + more, at, 0)

            return (
                d_queries + wide_einsum("kqs,kds->kqd", d_scores, keys[at]),
                plus(d_keys, turned, d_scores),
                plus(d_values, d_turned, weights.astype(dtype)),
            )

        start = jnp.zeros(own.shape), *sums
        d_queries, d_keys, d_values = jax.lax.fori_loop(0, mask.length[block], read, start)
        return (d_keys, d_values), d_queries.astype(dtype)

    zeros = jnp.zeros(keys.shape)
    (d_keys, d_values), d_queries = jax.lax.scan(unmix, (zeros, zeros), jnp.arange(len(queries)))
    return d_queries, d_keys.astype(dtype), d_values.astype(dtype), None


_mix.defvjp(_mix_forward, _mix_backward)
