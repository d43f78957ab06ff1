"""One decoded token's attention over the KV cache, in a single kernel."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from vagen_jax.models.layers.mosaic import ROWS_PER_COPY, tiles
from vagen_jax.models.layers.mosaic.tiles import TILE, Ref, Softmax, pl, plgpu


@partial(jax.jit, static_argnums=0)  # So that it is traced once for all layers.
def attend_to_filled(
    prefix_length: int,
    queries: Float[Array, "batch 1 head size"],
    prefix_keys: Float[Array, "#batch prefix kv_head size"],
    prefix_values: Float[Array, "#batch prefix kv_head size"],
    keys: Float[Array, "batch slot kv_head size"],
    values: Float[Array, "batch slot kv_head size"],
    filled: Int[Array, " batch"],
) -> Float[Array, "batch 1 head size"]:
    """Attends to the prefix and to each row's first `filled` slots, and reads no further tiles."""
    batch, _, kv_heads, size = keys.shape
    grouped = queries.reshape(batch, kv_heads, -1, size)
    padded = jnp.pad(grouped, [(0, 0), (0, 0), (0, -grouped.shape[2] % ROWS_PER_COPY), (0, 0)])
    body = partial(_decode, prefix_length)
    scratch = [plgpu.SMEM((TILE, size), queries.dtype), plgpu.Barrier()]
    run = tiles.kernel(body, "attention_decode", [padded], scratch, head=kv_heads, row=batch)
    (mixed,) = run(padded, prefix_keys, prefix_values, keys, values, filled)
    return mixed[:, :, : grouped.shape[2]].reshape(queries.shape)


def _decode(prefix_length: int, *arrays: Ref) -> None:
    """Attends from the heads that share one key. They take the first rows of a tile of queries."""
    queries, prefix_keys, prefix_values, keys, values, filled, mixed, held, barrier = arrays
    row, head = jax.lax.axis_index("row"), jax.lax.axis_index("head")
    used = held.at[: queries.shape[2]]
    held[...] = jnp.zeros(held.shape, held.dtype)
    plgpu.commit_smem()
    plgpu.copy_gmem_to_smem(queries.at[row, head], used, barrier)
    plgpu.barrier_wait(barrier)

    def read(keys: Ref, values: Ref, length: Any, so_far: Softmax) -> Any:
        def step(number: Array, keys: Ref, values: Ref, so_far: Softmax) -> Softmax:
            column = jax.lax.broadcasted_iota(jnp.int32, (TILE, TILE), 1)
            return so_far.extended(held, keys, values, column < length - number * TILE)

        own = row if keys.shape[0] > 1 else 0
        spec = plgpu.BlockSpec((None, TILE, None, keys.shape[3]), lambda n: (own, n, head, 0))
        return tiles.fold(step, so_far, pl.cdiv(length, TILE), [spec, spec], keys, values)

    early = partial(read, prefix_keys, prefix_values, prefix_length)
    late, start = partial(read, keys, values, filled[row]), Softmax.empty(held.shape[1])
    # A shared prefix is in the L2 cache. While half the blocks read it, the rest keep memory busy.
    is_first = 2 * head < keys.shape[2]
    whole = jax.lax.cond(is_first, lambda: late(early(start)), lambda: early(late(start)))
    held[...] = whole.result().astype(held.dtype)
    plgpu.commit_smem()
    plgpu.copy_smem_to_gmem(used, mixed.at[row, head])
    plgpu.wait_smem_to_gmem(0)
