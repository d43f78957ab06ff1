"""Flash attention over packed rows: Mosaic or cuDNN on a GPU, Splash on a TPU, or XLA's loops."""

import math
from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec
from jaxtyping import Array, Bool, Float, Int

from vagen_jax.models.config import ModelConfig
from vagen_jax.models.layers.block_attention import Window, attend_in_blocks, pad_to_multiple, sees
from vagen_jax.models.parallel.axes import BATCH

_TILE = 128
_LARGEST_BLOCK = 512
_in_whole_tiles = partial(pad_to_multiple, multiple=_TILE)

Heads = Float[Array, "_ head size"]
Wanted = Int[Array, " query"] | None


def attend_packed(
    queries: Float[Array, "row query head size"],
    keys: Float[Array, "row slot kv_head size"],
    values: Float[Array, "row slot kv_head size"],
    wanted: Int[Array, "row query"] | None,
    until: Int[Array, "row slot"],
    config: ModelConfig,
    window: Window | None = None,
) -> Float[Array, "row query head*size"]:
    """Attends from the `wanted` slots, or from all. `Decoder.__call__` explains `until`."""

    def kernel(*rows: Any) -> Array:
        # Each row skips blocks of its own, which one batched call could not.
        each = (jax.tree.map(itemgetter(row), rows) for row in range(len(rows[0])))
        return jnp.stack([_KERNELS[config.attention](*row) for row in each])

    attend = kernel
    if config.mesh is not None and config.mesh.size > 1:
        copies = math.lcm(config.mesh.shape["tp"], keys.shape[2]) // keys.shape[2]
        keys, values = (jnp.repeat(part, copies, axis=2) for part in (keys, values))
        heads, slots = PartitionSpec(BATCH, None, "tp"), PartitionSpec(BATCH)
        specs = heads, heads, heads, slots, slots, slots
        attend = jax.shard_map(
            kernel, mesh=config.mesh, in_specs=specs, out_specs=heads, check_vma=False
        )
    return jax.lax.collapse(attend(queries, keys, values, wanted, until, window), 2)


def _in_blocks(
    queries: Heads, keys: Heads, values: Heads, wanted: Wanted, until: Array, window: Window | None
) -> Heads:
    slots = jnp.arange(len(until)) if wanted is None else wanted
    return attend_in_blocks(queries, keys, values, slots, until, window)


def _mosaic(
    queries: Heads, keys: Heads, values: Heads, wanted: Wanted, until: Array, window: None
) -> Heads:
    # Importing Pallas changes the environment, so only those who need it do.
    from vagen_jax.models.layers.mosaic.packed import attend_in_tiles

    slots = jnp.arange(len(until)) if wanted is None else wanted
    return attend_in_tiles(queries, keys, values, slots, until)


def _masked(
    queries: Heads,
    keys: Heads,
    values: Heads,
    wanted: Wanted,
    until: Array,
    window: Window | None,
    implementation: str,
) -> Heads:
    """Attends under a mask. cuDNN's own packed layout has no way to share a prefix."""
    mixed = jax.nn.dot_product_attention(
        *(_in_whole_tiles(part)[None] for part in (queries, keys, values)),
        mask=_tiled_mask(wanted, until, window)[None, None],
        is_causal=wanted is None,  # The mask implies it, but it lets cuDNN skip half the blocks.
        implementation=implementation,  # type: ignore[call-overload]
    )
    return mixed[0, : len(queries)]


def _splash(
    queries: Heads,
    keys: Heads,
    values: Heads,
    wanted: Wanted,
    until: Array,
    window: Window | None,
    interpret: bool,
) -> Heads:
    count, _, size = queries.shape
    inputs = [_in_whole_tiles(part).swapaxes(0, 1) for part in (queries * size**-0.5, keys, values)]
    mask = _tiled_mask(wanted, until, window)
    q, kv = map(_block, mask.shape)
    from jax.experimental.pallas.ops.tpu import splash_attention as splash

    blocks = splash.BlockSizes(
        block_q=q, block_kv=kv, block_q_dkv=q, block_kv_dkv=kv, block_q_dq=q, block_kv_dq=kv
    )
    attend = splash.make_splash_mha_single_device(
        mask[None], block_sizes=blocks, interpret=interpret
    )
    # JAX turns this flag into an array, which under `jit` it then cannot read.
    attend.fwd_mask_info = attend.fwd_mask_info._replace(is_dynamic_mask=True)
    return attend(*inputs).swapaxes(0, 1)[:count]


def _tiled_mask(
    wanted: Wanted, until: Int[Array, " slot"], window: Window | None
) -> Bool[Array, "query slot"]:
    """Returns the mask in whole tiles. Padding sees itself, since a query must see something."""
    own = jnp.arange(len(until) + -len(until) % _TILE)
    until = jnp.maximum(_in_whole_tiles(until), own + 1)
    slots = own if wanted is None else _in_whole_tiles(wanted)
    return sees(slots, until, 0, jax.tree.map(_in_whole_tiles, window))


def _block(length: int) -> int:
    return next(size for size in range(_LARGEST_BLOCK, 0, -_TILE) if length % size == 0)


# The last two let a CPU run the code round each kernel.
_KERNELS: dict[str, Callable[..., Heads]] = {
    "xla": _in_blocks,
    "mosaic": _mosaic,
    "cudnn": partial(_masked, implementation="cudnn"),
    "splash": partial(_splash, interpret=False),
    "cudnn, emulated": partial(_masked, implementation="xla"),
    "splash, emulated": partial(_splash, interpret=True),
}
