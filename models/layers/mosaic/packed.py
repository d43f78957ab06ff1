"""Attention over a packed row, and its gradients.

It is FlashAttention-2's algorithm (Dao, 2023). Each thread block holds one tile of one head, and
reads only the tiles that it sees or is seen by. Under a mask, cuDNN computes the others too.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Bool, Float, Int

from vagen_jax.models.layers.attention import KEPT
from vagen_jax.models.layers.block_attention import Schedule, needed_blocks, pad_to_multiple
from vagen_jax.models.layers.mosaic import tiles
from vagen_jax.models.layers.mosaic.tiles import TILE, Ref, Rows, by_column, by_row, pl, plgpu

Heads = Float[Array, "_ head size"]


class _Mask(NamedTuple):
    """A row's mask. A key is seen from its `own` slot up to, and without, its `until`."""

    slots: Int[Array, " query"]
    own: Int[Array, " key"]
    until: Int[Array, " key"]
    by_query: Schedule
    by_key: Schedule


@jax.jit  # So that it is traced once for all layers.
def attend_in_tiles(
    queries: Float[Array, "query head size"],
    keys: Float[Array, "slot kv_head size"],
    values: Float[Array, "slot kv_head size"],
    slots: Int[Array, " query"],
    until: Int[Array, " slot"],
) -> Float[Array, "query head size"]:
    """Attends from the tokens at `slots` to those that they see."""
    slots, until = pad_to_multiple(slots, TILE, "edge"), pad_to_multiple(until, TILE)
    is_needed = needed_blocks(slots.reshape(-1, TILE), until.reshape(-1, TILE))
    schedules = Schedule.of(is_needed), Schedule.of(is_needed.T)
    mask = _Mask(slots, jnp.arange(len(until)), until, *schedules)
    keys, values = pad_to_multiple(keys, TILE), pad_to_multiple(values, TILE)
    return _mix(pad_to_multiple(queries, TILE), keys, values, mask)[: len(queries)]


@jax.custom_vjp
def _mix(queries: Heads, keys: Heads, values: Heads, mask: _Mask) -> Heads:
    return _mix_forward(queries, keys, values, mask)[0]


_Saved = tuple[Heads, Heads, Heads, _Mask, Heads, Float[Array, "head query"]]


def _mix_forward(queries: Heads, keys: Heads, values: Heads, mask: _Mask) -> tuple[Heads, _Saved]:
    by_head = jax.ShapeDtypeStruct(queries.shape[1::-1], jnp.float32)
    results = _for_each_tile(_forward, queries, by_head, held=1)(queries, keys, values, mask)
    mixed, log_totals = checkpoint_name(results, KEPT)
    return mixed, (queries, keys, values, mask, mixed, log_totals)


def _mix_backward(saved: _Saved, d_mixed: Heads) -> tuple[Heads, Heads, Heads, None]:
    queries, keys, values, mask, mixed, log_totals = saved
    means = (d_mixed.astype(jnp.float32) * mixed).sum(-1).T
    inputs = queries, keys, values, mask, d_mixed, log_totals, means
    (d_queries,) = _for_each_tile(_to_queries, queries, held=2)(*inputs)
    # Each query head has a gradient of its own for the key that it shares.
    by_head = jax.ShapeDtypeStruct((len(keys), *queries.shape[1:]), keys.dtype)
    apart = _for_each_tile(_to_keys_and_values, by_head, by_head, held=2)(*inputs)
    d_keys, d_values = (each.reshape(*keys.shape[:2], -1, keys.shape[2]).sum(2) for each in apart)
    return d_queries, d_keys, d_values, None


_mix.defvjp(_mix_forward, _mix_backward)


class _Block(NamedTuple):
    """The tile and head of one thread block, and its buffers in shared memory."""

    tile: Array
    head: Array
    buffers: Sequence[Ref]
    barrier: Ref

    @property
    def rows(self) -> Any:
        return pl.ds(self.tile * TILE, TILE)

    def kv_head(self, queries: Ref, keys: Ref) -> Array:
        return jax.lax.div(self.head, jnp.int32(queries.shape[1] // keys.shape[1]))

    def hold(self, head: Array, *arrays: Ref) -> Sequence[Ref]:
        """Copies its own tile of each array to the buffers."""
        for array, buffer in zip(arrays, self.buffers, strict=True):
            plgpu.copy_gmem_to_smem(array.at[self.rows, head], buffer, self.barrier)
        plgpu.barrier_wait(self.barrier)
        return self.buffers

    def read(self, vector: Ref) -> Any:
        """Returns its own tile of a vector, laid out to suit the rows of a product."""
        layout = plgpu.Layout.WGMMA.reduce(1)
        return plgpu.load(vector.at[self.rows], layout=layout, optimized=False)

    def fold(
        self, step: Callable[..., Any], start: Any, schedule: Schedule, head: Array, *arrays: Ref
    ) -> Any:
        """Calls `step(*tiles, so_far)` on the scheduled tiles of these heads and vectors."""

        def tile(number: Array) -> Array:
            return schedule.needed[self.tile, number]

        def spec(array: Ref) -> Any:
            if array.ndim == 3:
                return plgpu.BlockSpec((TILE, None, array.shape[2]), lambda n: (tile(n), head, 0))
            if array.ndim == 2:
                return plgpu.BlockSpec((None, TILE), lambda n: (head, tile(n)))
            return plgpu.BlockSpec((TILE,), lambda n: (tile(n),))

        def fenced(_: Array, *others: Any) -> Any:
            so_far = step(*others)
            plgpu.commit_smem()  # The vectors must have been read before the next are copied in.
            return so_far

        return tiles.fold(fenced, start, schedule.length[self.tile], [*map(spec, arrays)], *arrays)

    def store(self, *results: tuple[Ref, Rows]) -> None:
        """Writes its own tile of each array, by way of the buffers."""
        for (array, tile), buffer in zip(results, self.buffers, strict=False):
            buffer[...] = tile.astype(buffer.dtype)
            plgpu.commit_smem()
            plgpu.copy_smem_to_gmem(buffer, array.at[self.rows, self.head])
        plgpu.wait_smem_to_gmem(0)


def _for_each_tile(
    body: Callable[..., None], *results: Any, held: int
) -> Callable[..., Sequence[Array]]:
    """Returns a kernel that calls `body(block, *inputs, *results)` for the first result's tiles."""
    (time, heads, size), dtype = results[0].shape, results[0].dtype

    def with_block(*arrays: Ref, **scratch: Any) -> None:
        body(_Block(jax.lax.axis_index("tile"), jax.lax.axis_index("head"), **scratch), *arrays)

    buffers, barrier = [plgpu.SMEM((TILE, size), dtype)] * held, plgpu.Barrier(num_arrivals=held)
    name, scratch = f"attention{body.__name__}", {"buffers": buffers, "barrier": barrier}
    return tiles.kernel(with_block, name, results, scratch, tile=time // TILE, head=heads)


def _forward(block: _Block, *arrays: Ref) -> None:
    queries, keys, values, mask, mixed, log_totals = arrays
    (held,), slots = block.hold(block.head, queries), block.read(mask.slots)

    def step(keys: Ref, values: Ref, own: Ref, until: Ref, so_far: tiles.Softmax) -> tiles.Softmax:
        visible = _sees(by_row(slots), by_column(own[...]), by_column(until[...]))
        return so_far.extended(held, keys, values, visible)

    start, shared = tiles.Softmax.empty(held.shape[1]), block.kv_head(queries, keys)
    whole = block.fold(step, start, mask.by_query, shared, keys, values, mask.own, mask.until)
    log_totals[block.head, block.rows] = whole.peak + jnp.log2(whole.total)
    block.store((mixed, whole.result()))


def _to_queries(block: _Block, *arrays: Ref) -> None:
    queries, keys, values, mask, d_mixed, log_totals, means, d_queries = arrays
    (held, d_held), slots = block.hold(block.head, queries, d_mixed), block.read(mask.slots)
    log_total, mean = block.read(log_totals.at[block.head]), block.read(means.at[block.head])

    def step(keys: Ref, values: Ref, own: Ref, until: Ref, total: Rows) -> Rows:
        visible = _sees(by_row(slots), by_column(own[...]), by_column(until[...]))
        weights = jnp.where(visible, jnp.exp2(tiles.scores(held, keys) - by_row(log_total)), 0.0)
        d_scores = weights * (tiles.dots(d_held, values) - by_row(mean))
        return tiles.plus_product(total, d_scores, keys)

    start, shared = jnp.zeros(held.shape, jnp.float32), block.kv_head(queries, keys)
    total = block.fold(step, start, mask.by_query, shared, keys, values, mask.own, mask.until)
    block.store((d_queries, total * held.shape[1] ** -0.5))


def _to_keys_and_values(block: _Block, *arrays: Ref) -> None:
    """Computes the scores transposed, so that each row belongs to one of its own keys."""
    queries, keys, values, mask, d_mixed, log_totals, means, d_keys, d_values = arrays
    held_keys, held_values = block.hold(block.kv_head(queries, keys), keys, values)
    own, until = block.read(mask.own), block.read(mask.until)

    def step(queries: Ref, d_mixed: Ref, slots: Ref, log_total: Ref, mean: Ref, sums: Any) -> Any:
        weights = jnp.exp2(tiles.scores(held_keys, queries) - by_column(log_total[...]))
        weights = jnp.where(_sees(by_column(slots[...]), by_row(own), by_row(until)), weights, 0.0)
        of_values = tiles.plus_product(sums[1], weights, d_mixed)
        d_scores = weights * (tiles.dots(held_values, d_mixed) - by_column(mean[...]))
        return tiles.plus_product(sums[0], d_scores, queries), of_values

    start = (jnp.zeros(held_keys.shape, jnp.float32),) * 2
    others = queries, d_mixed, mask.slots, log_totals, means
    of_keys, of_values = block.fold(step, start, mask.by_key, block.head, *others)
    block.store((d_keys, of_keys * held_keys.shape[1] ** -0.5), (d_values, of_values))


def _sees(slots: Array, own: Array, until: Array) -> Bool[Array, "tile tile"]:
    return (own <= slots) & (slots < until)
