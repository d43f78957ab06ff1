"""Causal flash attention over whole rows, with cuDNN on a GPU and Splash on a TPU."""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax.experimental.pallas.ops.tpu import splash_attention as splash
from jax.sharding import PartitionSpec
from jaxtyping import Array, Float

from vagen_jax.models.config import ModelConfig
from vagen_jax.models.layers.attention import KeyValues
from vagen_jax.models.parallel.axes import BATCH, batch_shards

_TILE = 128
_LARGEST_BLOCK = 512

Heads = Float[Array, "batch _ head size"]


def has_kernel(config: ModelConfig, batch: int) -> bool:
    """Returns whether a flash kernel can take this batch.

    A shared system prompt is a single row, which no kernel can spread over a mesh.
    """
    shards = 1 if config.mesh is None else batch_shards(config.mesh)
    return config.attention != "xla" and batch % shards == 0


def attend_causally(
    queries: Float[Array, "batch time head size"], memory: KeyValues, config: ModelConfig
) -> Float[Array, "batch time head*size"]:
    """Computes causal attention for the queries of the last `time` slots of `memory`."""
    keys, values = (jnp.moveaxis(part, -1, 1) for part in memory)
    kernel = _KERNELS[config.attention]
    if config.mesh is not None and config.mesh.size > 1:
        copies = math.lcm(config.mesh.shape["tp"], keys.shape[2]) // keys.shape[2]
        keys, values = (jnp.repeat(part, copies, axis=2) for part in (keys, values))
        spec = PartitionSpec(BATCH, None, "tp")
        kernel = jax.shard_map(
            kernel, mesh=config.mesh, in_specs=spec, out_specs=spec, check_vma=False
        )
    return jax.lax.collapse(kernel(queries, keys, values), 2)


def _front_padded(queries: Heads, keys: Heads, values: Heads, implementation: str) -> Heads:
    """Attends with blank queries for the prefix, since cuDNN's mask starts at the first key."""
    time, slots = queries.shape[1], keys.shape[1]
    queries = jnp.pad(queries, ((0, 0), (slots - time, 0), (0, 0), (0, 0)))
    mixed = jax.nn.dot_product_attention(
        *map(_in_whole_tiles, (queries, keys, values)),
        is_causal=True,
        implementation=implementation,  # type: ignore[call-overload]
    )
    return mixed[:, slots - time : slots]


def _splash(queries: Heads, keys: Heads, values: Heads, interpret: bool) -> Heads:
    (_, time, heads, size), slots = queries.shape, keys.shape[1]
    inputs = [_in_whole_tiles(part).swapaxes(1, 2) for part in (queries * size**-0.5, keys, values)]
    rows, columns = lengths = inputs[0].shape[2], inputs[1].shape[2]
    mask = splash.MultiHeadMask([splash.CausalMask(lengths, offset=slots - time)] * heads)
    q, kv = _block(rows), _block(columns)
    blocks = splash.BlockSizes(
        block_q=q, block_kv=kv, block_q_dkv=q, block_kv_dkv=kv, block_q_dq=q, block_kv_dq=kv
    )
    kernel = splash.make_splash_mha_single_device(mask, block_sizes=blocks, interpret=interpret)
    return jax.vmap(kernel)(*inputs).swapaxes(1, 2)[:, :time]


def _in_whole_tiles(part: Heads) -> Heads:
    """Pads the time axis to whole tiles, at the end, where no real query sees it."""
    return jnp.pad(part, ((0, 0), (0, -part.shape[1] % _TILE), (0, 0), (0, 0)))


def _block(length: int) -> int:
    return next(size for size in range(_LARGEST_BLOCK, 0, -_TILE) if length % size == 0)


# The last two let a CPU run the code round each kernel.
_KERNELS = {
    "cudnn": partial(_front_padded, implementation="cudnn"),
    "splash": partial(_splash, interpret=False),
    "cudnn, emulated": partial(_front_padded, implementation="xla"),
    "splash, emulated": partial(_splash, interpret=True),
}
