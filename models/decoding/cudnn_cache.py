"""The decoding cache in the layout of cuDNN, whose kernel stops at each row's own length."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import jax
import jax.numpy as jnp
from jax._src.cudnn import fused_attention_stablehlo as cudnn
from jax.sharding import PartitionSpec
from jaxtyping import Array, Bool, Float, Int

from vagen_jax.models.config import ModelConfig
from vagen_jax.models.decoding.cache import GrowingCache
from vagen_jax.models.layers.attention import LayerCache
from vagen_jax.models.parallel.axes import BATCH

Heads = Float[Array, "#batch _ kv_head size"]
_Attended = tuple[Heads, Float[Array, "#batch kv_head query"]]  # With the log of softmax's sum.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class CudnnCache:
    """One layer's keys and values. It does what `GrowingCache` does, in two kernels a token."""

    prefix_keys: Float[Array, "#batch prefix kv_head size"]
    prefix_values: Float[Array, "#batch prefix kv_head size"]
    keys: Float[Array, "batch slot kv_head size"]
    values: Float[Array, "batch slot kv_head size"]
    config: ModelConfig = field(metadata={"static": True})

    @classmethod
    def after(cls, prefix: LayerCache, batch: int, slots: int, config: ModelConfig) -> Self:
        """Makes empty rows, each with room for `slots` tokens."""
        keys, values = (jnp.moveaxis(part, -1, 1) for part in prefix)
        room = jnp.zeros((batch, slots, *keys.shape[2:]), keys.dtype)
        return cls(keys, values, room, room, config)

    @property
    def slots(self) -> int:
        return self.keys.shape[1]

    @property
    def heads(self) -> int:
        return self.keys.shape[2]

    def widened(self, slots: int) -> Self:
        more = (0, 0), (0, slots - self.slots), (0, 0), (0, 0)
        return replace(self, keys=jnp.pad(self.keys, more), values=jnp.pad(self.values, more))

    def write(self, keys: Heads, values: Heads, offset: Int[Array, " batch"]) -> Self:
        write_rows = jax.vmap(partial(jax.lax.dynamic_update_slice_in_dim, axis=0))
        return replace(
            self,
            keys=write_rows(self.keys, keys, offset),
            values=write_rows(self.values, values, offset),
        )

    def attend(
        self,
        queries: Float[Array, "batch time head size"],
        visible: Bool[Array, "batch time slot"],
    ) -> Float[Array, "batch time head*size"]:
        """Reads a prompt with XLA, since cuDNN's causal mask cannot start at each row's offset."""
        keys = (jnp.moveaxis(part, 1, -1) for part in (self.prefix_keys, self.keys))
        values = (part.swapaxes(1, 2) for part in (self.prefix_values, self.values))
        (prefix_keys, own_keys), (prefix_values, own_values) = keys, values
        plain = GrowingCache(prefix_keys, prefix_values, own_keys, own_values)
        return plain.attend(queries, visible)

    def attend_to_filled(
        self, queries: Float[Array, "batch 1 head size"], filled: Int[Array, " batch"]
    ) -> Float[Array, "batch 1 head*size"]:
        """One token of each row sees the prefix, and the row's first `filled` slots."""
        attend, mesh = partial(_attend, self.config.attention), self.config.mesh
        if mesh is not None and mesh.size > 1:
            rows, shared = PartitionSpec(BATCH, None, "tp"), PartitionSpec(None, None, "tp")
            prefix = rows if len(self.prefix_keys) == len(queries) else shared
            specs = rows, prefix, prefix, rows, rows, PartitionSpec(BATCH)
            attend = jax.shard_map(
                attend, mesh=mesh, in_specs=specs, out_specs=rows, check_vma=False
            )
        arrays = self.prefix_keys, self.prefix_values, self.keys, self.values
        return jax.lax.collapse(attend(queries, *arrays, jnp.minimum(filled, self.slots)), 2)


def _attend(
    kernel: str,
    queries: Float[Array, "batch 1 head size"],
    prefix_keys: Heads,
    prefix_values: Heads,
    keys: Heads,
    values: Heads,
    filled: Int[Array, " batch"],
) -> Float[Array, "batch 1 head size"]:
    # The heads that share a key stand in the place of time, so that each key is read once.
    grouped = queries.reshape(len(queries), keys.shape[2], -1, keys.shape[3]).swapaxes(1, 2)
    late, late_log_total = _KERNELS[kernel](grouped, keys, values, filled)
    # Likewise, all rows' queries go through a shared prefix as one row.
    joined = grouped.reshape(len(prefix_keys), -1, *grouped.shape[2:])
    early, early_log_total = _KERNELS[kernel](joined, prefix_keys, prefix_values, None)

    def blend(head: int) -> Float[Array, "batch group size"]:
        odds = late_log_total[:, head] - early_log_total[:, head].reshape(grouped.shape[:2])
        share = jax.nn.sigmoid(odds)[..., None]
        return share * late[:, :, head] + (1 - share) * early.reshape(late.shape)[:, :, head]

    # Head by head, since XLA would launch a further kernel to transpose the sums.
    mixed = jnp.concatenate([blend(head) for head in range(keys.shape[2])], axis=1)
    return mixed.astype(queries.dtype)[:, None]


def _with_cudnn(queries: Heads, keys: Heads, values: Heads, filled: Array | None) -> _Attended:
    # The public wrapper of this function would round the log of the sum to bfloat16.
    return cudnn.dot_product_attention(
        *(queries, keys, values),
        q_seqlen=None if filled is None else jnp.full_like(filled, queries.shape[1]),
        kv_seqlen=filled,
        mask_type=cudnn.MaskType.NO_MASK if filled is None else cudnn.MaskType.PADDING,
        scale=queries.shape[-1] ** -0.5,
        return_residual=True,
    )


def _emulated(queries: Heads, keys: Heads, values: Heads, filled: Array | None) -> _Attended:
    wide = (part.astype(jnp.float32) for part in (queries, keys, values))
    mixed, log_total = jax.nn.dot_product_attention(
        *wide, key_value_seq_lengths=filled, return_residual=True
    )
    return mixed.astype(queries.dtype), log_total.swapaxes(1, 2)


_KERNELS = {"cudnn": _with_cudnn, "cudnn, emulated": _emulated}


def suits(config: ModelConfig) -> bool:
    """Whether this model decodes from a `CudnnCache`."""
    return config.attention in _KERNELS
