"""The keys and values of rows that are still growing, after a prefix that is kept once."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from vagen_jax.models.attention import HIDDEN, LayerCache


class GrowingCache(NamedTuple):
    """One layer's. Decoding is bound by reading it, so the prefix is not copied to each row."""

    prefix_keys: Float[Array, "#batch kv_head size prefix"]
    prefix_values: Float[Array, "#batch kv_head prefix size"]
    keys: Float[Array, "batch kv_head size slot"]
    values: Float[Array, "batch kv_head slot size"]

    @classmethod
    def after(cls, prefix: LayerCache, batch: int, slots: int) -> "GrowingCache":
        """Empty rows, each with room for `slots` tokens."""
        room = jnp.zeros((batch, *prefix.keys.shape[1:3], slots), prefix.keys.dtype)
        return cls(prefix.keys, prefix.values.swapaxes(2, 3), room, room.swapaxes(2, 3))

    @property
    def slots(self) -> int:
        return self.keys.shape[-1]

    def widened(self, slots: int) -> "GrowingCache":
        same, more = (0, 0), (0, slots - self.slots)
        return self._replace(
            keys=jnp.pad(self.keys, (same, same, same, more)),
            values=jnp.pad(self.values, (same, same, more, same)),
        )

    def write(self, new: LayerCache, offset: Int[Array, " batch"]) -> "GrowingCache":
        """Each row has its own offset, so rows stay contiguous however their turns differ."""
        write_rows = jax.vmap(jax.lax.dynamic_update_slice_in_dim, (0, 0, 0, None))
        return self._replace(
            keys=write_rows(self.keys, new.keys, offset, 2),
            values=write_rows(self.values, new.values.swapaxes(2, 3), offset, 1),
        )

    def attend(
        self,
        queries: Float[Array, "batch time head size"],
        visible: Bool[Array, "batch time slot"],
    ) -> Float[Array, "batch time head*size"]:
        """Every query also sees the whole prefix."""
        batch, time, heads, size = queries.shape
        kv_heads = self.keys.shape[1]
        grouped = (queries * size**-0.5).reshape(batch, time, kv_heads, -1, size)
        grouped = jax.lax.collapse(grouped.transpose(0, 2, 3, 1, 4), 2, 4)
        visible = jnp.tile(visible, (1, heads // kv_heads, 1))[:, None]

        early = _product(grouped, self.prefix_keys)
        late = jnp.where(visible, _product(grouped, self.keys), HIDDEN)
        peak = jnp.maximum(early.max(-1, keepdims=True), late.max(-1, keepdims=True))
        early, late = jnp.exp(early - peak), jnp.exp(late - peak)
        mixed = _product(early, self.prefix_values) + _product(late, self.values)
        mixed /= early.sum(-1, keepdims=True) + late.sum(-1, keepdims=True)
        mixed = mixed.astype(queries.dtype).reshape(batch, heads, time, size)
        return mixed.swapaxes(1, 2).reshape(batch, time, heads * size)


def _product(
    left: Float[Array, "batch kv_head query inner"],
    right: Float[Array, "#batch kv_head inner outer"],
) -> Float[Array, "batch kv_head query outer"]:
    left = left.astype(right.dtype)
    if len(right) == len(left):
        return jnp.matmul(left, right, preferred_element_type=jnp.float32)
    # All rows' queries go through a shared prefix as one matrix.
    joined = jax.lax.collapse(left.swapaxes(0, 1), 1, 3)
    product = jnp.matmul(joined, right[0], preferred_element_type=jnp.float32)
    return product.reshape(len(joined), len(left), left.shape[2], -1).swapaxes(0, 1)
