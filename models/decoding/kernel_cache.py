"""The decoding cache in the layout of a GPU's kernels, which stop at each row's own length."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax._src.cudnn import fused_attention_stablehlo as cudnn
from jax.sharding import PartitionSpec
from jaxtyping import Array, Bool, Float, Int

from vagen_jax.models.config import ModelConfig
from vagen_jax.models.decoding.cache import KVCache
from vagen_jax.models.layers.attention import KeyValues
from vagen_jax.models.layers.mosaic import ROWS_PER_COPY
from vagen_jax.models.parallel.axes import BATCH

Heads = Float[Array, "#batch _ kv_head size"]
_Attended = tuple[Heads, Float[Array, "#batch kv_head query"]]  # With the log of softmax's sum.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class KernelKVCache(KVCache):
    """A KV cache from which Mosaic or cuDNN decodes a token. Arrays are [batch slot head size]."""

    config: ModelConfig = field(metadata={"static": True})
    prefix_length: int = field(metadata={"static": True})  # Without its padding.

    KEY_SLOT_AXIS = VALUE_SLOT_AXIS = 1
    HEAD_AXIS = 2

    @classmethod
    def after(cls, prefix: KeyValues, batch: int, slots: int, **fields: Any) -> Self:
        spare = [(0, 0)] * 3 + [(0, -prefix.slots % ROWS_PER_COPY)]
        padded = KeyValues(*(jnp.pad(part, spare) for part in prefix))
        slots += -slots % ROWS_PER_COPY
        return super().after(padded, batch, slots, prefix_length=prefix.slots, **fields)

    @property
    def prefix_slots(self) -> int:
        return self.prefix_length

    def widened(self, slots: int) -> Self:
        return super().widened(slots + -slots % ROWS_PER_COPY)

    def attend(
        self,
        queries: Float[Array, "batch time head size"],
        visible: Bool[Array, "batch time slot"],
        in_prefix: Bool[Array, "batch time prefix"] | None = None,
    ) -> Float[Array, "batch time head*size"]:
        """Reads a prompt with XLA, since cuDNN's causal mask cannot start at each row's offset."""
        prefix = [a[:, : self.prefix_length] for a in (self.prefix_keys, self.prefix_values)]
        prefix_keys, keys = (jnp.moveaxis(a, 1, -1) for a in (prefix[0], self.keys))
        prefix_values, values = (a.swapaxes(1, 2) for a in (prefix[1], self.values))
        return KVCache(prefix_keys, prefix_values, keys, values).attend(queries, visible, in_prefix)

    def attend_to_filled(
        self, queries: Float[Array, "batch 1 head size"], filled: Int[Array, " batch"]
    ) -> Float[Array, "batch 1 head*size"]:
        """Attends from one token of each row to the prefix and the row's first `filled` slots."""
        attend = partial(_KERNELS[self.config.attention], self.prefix_length)
        if (mesh := self.config.mesh) is not None and mesh.size > 1:
            rows, shared = PartitionSpec(BATCH, None, "tp"), PartitionSpec(None, None, "tp")
            prefix = rows if len(self.prefix_keys) == len(queries) else shared
            specs = rows, prefix, prefix, rows, rows, PartitionSpec(BATCH)
            attend = jax.shard_map(
                attend, mesh=mesh, in_specs=specs, out_specs=rows, check_vma=False
            )
        arrays = self.prefix_keys, self.prefix_values, self.keys, self.values
        return jax.lax.collapse(attend(queries, *arrays, jnp.minimum(filled, self.slots)), 2)


def _with_mosaic(*arguments: Any) -> Any:
    # Importing Pallas changes the environment, so only those who need it do.
    from vagen_jax.models.layers.mosaic.decoding import attend_to_filled

    return attend_to_filled(*arguments)


def _in_two_parts(
    kernel: Callable[[Heads, Heads, Heads, Array], _Attended],
    prefix_length: int,
    queries: Float[Array, "batch 1 head size"],
    prefix_keys: Heads,
    prefix_values: Heads,
    keys: Heads,
    values: Heads,
    filled: Int[Array, " batch"],
) -> Float[Array, "batch 1 head size"]:
    """Attends to the prefix and to the rows apart, and blends the two by their softmax sums."""
    # The heads that share a key stand in the place of time, so that each key is read once.
    grouped = queries.reshape(len(queries), keys.shape[2], -1, keys.shape[3]).swapaxes(1, 2)
    late, late_log_total = kernel(grouped, keys, values, filled)
    # Likewise, all rows' queries go through a shared prefix as one row.
    joined = grouped.reshape(len(prefix_keys), -1, *grouped.shape[2:])
    in_prefix = jnp.full(len(joined), prefix_length)
    early, early_log_total = kernel(joined, prefix_keys, prefix_values, in_prefix)

    def blend(head: int) -> Float[Array, "batch group size"]:
        odds = late_log_total[:, head] - early_log_total[:, head].reshape(grouped.shape[:2])
        share = jax.nn.sigmoid(odds)[..., None]
        return share * late[:, :, head] + (1 - share) * early.reshape(late.shape)[:, :, head]

    # Head by head, since XLA would launch a further kernel to transpose the sums.
    mixed = jnp.concatenate([blend(head) for head in range(keys.shape[2])], axis=1)
    return mixed.astype(queries.dtype)[:, None]


def _with_cudnn(queries: Heads, keys: Heads, values: Heads, filled: Array) -> _Attended:
    # The public wrapper of this function would round the log of the sum to bfloat16.
    return cudnn.dot_product_attention(
        queries,
        keys,
        values,
        q_seqlen=jnp.full_like(filled, queries.shape[1]),
        kv_seqlen=filled,
        mask_type=cudnn.MaskType.PADDING,
        scale=queries.shape[-1] ** -0.5,
        return_residual=True,
    )


def _emulated(queries: Heads, keys: Heads, values: Heads, filled: Array) -> _Attended:
    wide = (part.astype(jnp.float32) for part in (queries, keys, values))
    mixed, log_total = jax.nn.dot_product_attention(
        *wide, key_value_seq_lengths=filled, return_residual=True
    )
    return mixed.astype(queries.dtype), log_total.swapaxes(1, 2)


_KERNELS: dict[str, Callable[..., Array]] = {
    "mosaic": _with_mosaic,
    "cudnn": partial(_in_two_parts, _with_cudnn),
    "cudnn, emulated": partial(_in_two_parts, _emulated),
}


def is_used_by(config: ModelConfig) -> bool:
    """Returns whether this model decodes from a `KernelKVCache`."""
    return config.attention in _KERNELS
