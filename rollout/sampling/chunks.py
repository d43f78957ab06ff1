"""Plays a turn in chunks of a few episodes on each device, so that finished ones cost nothing."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int


def chunk_size(rows: int, most: int | None) -> int:
    """Returns the largest size up to `most` that divides a device's `rows`."""
    return max(size for size in range(1, min(most or rows, rows) + 1) if rows % size == 0)


def in_chunks(
    work: Callable[[Any, Any], tuple[Any, Any]],
    carry: Any,
    inputs: Any,
    playing: Bool[Array, " episode"],
    shards: int,
    most: int | None,
) -> tuple[Any, Any]:
    """Calls `work(carry, inputs)` on at most `most` playing episodes of each device at a time.

    `work` returns a new carry and its outputs, which are zero for episodes that are skipped.
    Arrays that do not lead with the episodes are common to all, and `work` must not change them.
    No episode leaves its device.
    """
    batch = len(playing)
    size = chunk_size(batch // shards, most)
    if size * shards == batch:
        return work(carry, inputs)
    waiting = playing.reshape(shards, -1)
    order = jnp.argsort(~waiting, axis=1, stable=True)

    def by_device(array: Array) -> Array:
        return array.reshape(shards, -1, *array.shape[1:])

    def take(array: Array, rows: Int[Array, "shard row"]) -> Array:
        if array.shape[:1] != (batch,):
            return array
        return jax.lax.collapse(jax.vmap(lambda own, at: own[at])(by_device(array), rows), 0, 2)

    def put(array: Array, part: Array, rows: Int[Array, "shard row"]) -> Array:
        if array.shape[:1] != (batch,):
            return array
        write = jax.vmap(lambda own, at, new: own.at[at].set(new, unique_indices=True))
        return write(by_device(array), rows, by_device(part)).reshape(array.shape)

    @jax.jit  # So that it is traced once for both uses.
    def play(carry: Any, rows: Int[Array, "shard row"]) -> tuple[Any, Any]:
        return work(*jax.tree.map(lambda array: take(array, rows), (carry, inputs)))

    def run_chunk(number: Array, so_far: tuple[Any, Any]) -> tuple[Any, Any]:
        rows = jax.lax.dynamic_slice_in_dim(order, number * size, size, axis=1)
        return jax.tree.map(lambda old, new: put(old, new, rows), so_far, play(so_far[0], rows))

    shapes = jax.eval_shape(play, carry, order[:, :size])[1]
    blank = jax.tree.map(lambda like: jnp.zeros((batch, *like.shape[1:]), like.dtype), shapes)
    return jax.lax.fori_loop(0, -(-waiting.sum(axis=1).max() // size), run_chunk, (carry, blank))
