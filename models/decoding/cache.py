"""The keys and values of rows that are still growing, after a prefix that is kept once."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from vagen_jax.models.layers.attention import HIDDEN, LayerCache

BLOCK = 128  # Slots that a token reads at a time.


class _Partial(NamedTuple):
    """Attention over some of the keys, before the softmax's division."""

    mixed: Float[Array, "... size"]  # The values, each weighted by exp(score - peak).
    total: Float[Array, "... 1"]  # The sum of those weights.
    peak: Float[Array, "... 1"]

    def joined(self, other: "_Partial") -> "_Partial":
        peak = jnp.maximum(self.peak, other.peak)
        a, b = jnp.exp(self.peak - peak), jnp.exp(other.peak - peak)
        return _Partial(a * self.mixed + b * other.mixed, a * self.total + b * other.total, peak)


class GrowingCache(NamedTuple):
    """One layer's. Decoding is bound by reading it, so the prefix is not copied to each row."""

    prefix_keys: Float[Array, "#batch kv_head size prefix"]
    prefix_values: Float[Array, "#batch kv_head prefix size"]
    keys: Float[Array, "batch kv_head size slot"]
    values: Float[Array, "batch kv_head slot size"]

    @classmethod
    def after(cls, prefix: LayerCache, batch: int, slots: int) -> "GrowingCache":
        """Makes empty rows, each with room for `slots` tokens."""
        room = jnp.zeros((batch, *prefix.keys.shape[1:3], slots), prefix.keys.dtype)
        return cls(prefix.keys, prefix.values.swapaxes(2, 3), room, room.swapaxes(2, 3))

    @property
    def slots(self) -> int:
        return self.keys.shape[-1]

    @property
    def heads(self) -> int:
        return self.keys.shape[1]

    def widened(self, slots: int) -> "GrowingCache":
        same, more = (0, 0), (0, slots - self.slots)
        return self._replace(
            keys=jnp.pad(self.keys, (same, same, same, more)),
            values=jnp.pad(self.values, (same, same, more, same)),
        )

    def write(
        self,
        keys: Float[Array, "batch time kv_head size"],
        values: Float[Array, "batch time kv_head size"],
        offset: Int[Array, " batch"],
    ) -> "GrowingCache":
        """Each row has its own offset, so rows stay contiguous however their turns differ."""
        write_rows = jax.vmap(jax.lax.dynamic_update_slice_in_dim, (0, 0, 0, None))
        return self._replace(
            keys=write_rows(self.keys, jnp.moveaxis(keys, 1, -1), offset, 2),
            values=write_rows(self.values, values.swapaxes(1, 2), offset, 1),
        )

    def attend(
        self,
        queries: Float[Array, "batch time head size"],
        visible: Bool[Array, "batch time slot"],
    ) -> Float[Array, "batch time head*size"]:
        """Every query also sees the whole prefix."""
        grouped = self._grouped(queries)
        visible = jnp.tile(visible, (1, queries.shape[2] // self.heads, 1))[:, None]
        early = _product(grouped, self.prefix_keys)
        late = jnp.where(visible, _product(grouped, self.keys), HIDDEN)
        peak = jnp.maximum(early.max(-1, keepdims=True), late.max(-1, keepdims=True))
        early, late = jnp.exp(early - peak), jnp.exp(late - peak)
        mixed = _product(early, self.prefix_values) + _product(late, self.values)
        mixed /= early.sum(-1, keepdims=True) + late.sum(-1, keepdims=True)
        return _ungrouped(mixed, queries)

    def attend_to_filled(
        self, queries: Float[Array, "batch 1 head size"], filled: Int[Array, " batch"]
    ) -> Float[Array, "batch 1 head*size"]:
        """One token of each row sees the prefix, and the row's first `filled` slots."""

        def at_once() -> Array:
            return self.attend(queries, jnp.arange(self.slots) < filled[:, None, None])

        if self.slots <= 2 * BLOCK:
            return at_once()
        # On a GPU, each trip of a loop would wait for the host.
        return jax.lax.platform_dependent(
            cuda=at_once, default=lambda: self._in_blocks(queries, filled)
        )

    def _in_blocks(
        self, queries: Float[Array, "batch 1 head size"], filled: Int[Array, " batch"]
    ) -> Float[Array, "batch 1 head*size"]:
        grouped = self._grouped(queries)

        def read_block(number: Array, so_far: _Partial) -> _Partial:
            # The last block overlaps the one before, unless the slots are a multiple of a block.
            start = jnp.minimum(number * BLOCK, self.slots - BLOCK)
            slot = start + jnp.arange(BLOCK)
            visible = (number * BLOCK <= slot) & (slot < filled[:, None, None, None])
            keys = jax.lax.dynamic_slice_in_dim(self.keys, start, BLOCK, axis=3)
            values = jax.lax.dynamic_slice_in_dim(self.values, start, BLOCK, axis=2)
            scores = jnp.where(visible, _product(grouped, keys), HIDDEN)
            return so_far.joined(_weighted(scores, values))

        prefix = _weighted(_product(grouped, self.prefix_keys), self.prefix_values)
        whole = jax.lax.fori_loop(0, -(-filled.max() // BLOCK), read_block, prefix)
        return _ungrouped(whole.mixed / whole.total, queries)

    def _grouped(
        self, queries: Float[Array, "batch time head size"]
    ) -> Float[Array, "batch kv_head query size"]:
        batch, time, _, size = queries.shape
        grouped = (queries * size**-0.5).reshape(batch, time, self.heads, -1, size)
        return jax.lax.collapse(grouped.transpose(0, 2, 3, 1, 4), 2, 4)


def _ungrouped(
    mixed: Float[Array, "batch kv_head query size"], queries: Float[Array, "batch time head size"]
) -> Float[Array, "batch time head*size"]:
    batch, time, heads, size = queries.shape
    mixed = mixed.astype(queries.dtype).reshape(batch, heads, time, size)
    return mixed.swapaxes(1, 2).reshape(batch, time, heads * size)


def _weighted(
    scores: Float[Array, "batch kv_head query slot"],
    values: Float[Array, "#batch kv_head slot size"],
) -> _Partial:
    peak = scores.max(-1, keepdims=True)
    weights = jnp.exp(scores - peak)
    return _Partial(_product(weights, values), weights.sum(-1, keepdims=True), peak)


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
