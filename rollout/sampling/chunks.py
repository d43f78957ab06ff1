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

    @jax.jit  # So that it is traced once for both uses.
    def play(carry: Any, rows: Int[Array, "shard row"]) -> tuple[Any, Any]:
        return work(*_taken((carry, inputs), rows, batch))

    def run_chunk(number: Array, so_far: tuple[Any, Any]) -> tuple[Any, Any]:
        rows = jax.lax.dynamic_slice_in_dim(order, number * size, size, axis=1)
        return _put_back(so_far, play(so_far[0], rows), rows, batch)

    shapes = jax.eval_shape(play, carry, order[:, :size])[1]
    blank = jax.tree.map(lambda like: jnp.zeros((batch, *like.shape[1:]), like.dtype), shapes)
    return jax.lax.fori_loop(0, -(-waiting.sum(axis=1).max() // size), run_chunk, (carry, blank))


def in_rotation(
    work: Callable[[Any], Any],
    carry: Any,
    progress: Callable[[Any], tuple[Int[Array, " episode"], Bool[Array, " episode"]]],
    shards: int,
    size: int,
) -> Any:
    """Calls `work(carry)` on `size` episodes of each device at a time, until none is running.

    `progress` tells how far each episode has come, and whether it is running. Those that are
    furthest behind go first, so that few slots stay empty at the end.
    """
    batch = len(progress(carry)[0])

    def run_chunk(carry: Any) -> Any:
        done, running = (each.reshape(shards, -1) for each in progress(carry))
        rows = next_rows(done, running, size)
        return _put_back(carry, work(_taken(carry, rows, batch)), rows, batch)

    return jax.lax.while_loop(lambda carry: progress(carry)[1].any(), run_chunk, carry)


def next_rows(done: Any, running: Any, size: int) -> Any:
    """Picks the `size` episodes of each device that `in_rotation` takes next."""
    return (done + ~running * 2**30).argsort(axis=1, stable=True)[:, :size]


def _taken(tree: Any, rows: Int[Array, "shard row"], batch: int) -> Any:
    def take(array: Array) -> Array:
        if array.shape[:1] != (batch,):
            return array
        chosen = jax.vmap(lambda own, at: own[at])(_by_device(array, len(rows)), rows)
        return jax.lax.collapse(chosen, 0, 2)

    return jax.tree.map(take, tree)


def _put_back(tree: Any, parts: Any, rows: Int[Array, "shard row"], batch: int) -> Any:
    def put(array: Array, part: Array) -> Array:
        if array.shape[:1] != (batch,):
            return array
        write = jax.vmap(lambda own, new, at: own.at[at].set(new, unique_indices=True))
        old, new = _by_device(array, len(rows)), _by_device(part, len(rows))
        return write(old, new, rows).reshape(array.shape)

    return jax.tree.map(put, tree, parts)


def _by_device(array: Array, shards: int) -> Array:
    return array.reshape(shards, -1, *array.shape[1:])
