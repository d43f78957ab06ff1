"""The KV cache for decoding, and attention over it."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from vagen_jax.models.layers.attention import MASKED_SCORE, KeyValues

BLOCK = 128  # Slots that a token reads at a time.


class _Partial(NamedTuple):
    """Attention over some of the keys, before the softmax's division."""

    mixed: Float[Array, "... size"]  # The values, each weighted by exp(score - peak).
    total: Float[Array, "... 1"]  # The sum of those weights.
    peak: Float[Array, "... 1"]

    def joined(self, other: Self) -> "_Partial":
        peak = jnp.maximum(self.peak, other.peak)
        a, b = jnp.exp(self.peak - peak), jnp.exp(other.peak - peak)
        return _Partial(a * self.mixed + b * other.mixed, a * self.total + b * other.total, peak)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class KVCache:
    """One attention layer's preallocated keys and values, after a prefix that rows may share.

    Decoding is bound by reading the cache, so a shared prefix is not copied to each row.
    """

    prefix_keys: Float[Array, "#batch kv_head size prefix"]
    prefix_values: Float[Array, "#batch kv_head prefix size"]
    keys: Float[Array, "batch kv_head size slot"]
    values: Float[Array, "batch kv_head slot size"]

    # A subclass may put the slots elsewhere. The other axes keep their order.
    KEY_SLOT_AXIS: ClassVar[int] = 3
    VALUE_SLOT_AXIS: ClassVar[int] = 2
    HEAD_AXIS: ClassVar[int] = 1

    @classmethod
    def after(cls, prefix: KeyValues, batch: int, slots: int, **fields: Any) -> Self:
        """Makes empty rows, each with room for `slots` tokens. `fields` are a subclass's own."""
        room = jnp.zeros((batch, *prefix.keys.shape[1:3], slots), prefix.keys.dtype)
        keys = jnp.moveaxis(room, -1, cls.KEY_SLOT_AXIS)
        values = jnp.moveaxis(room, -1, cls.VALUE_SLOT_AXIS)
        prefix_keys = jnp.moveaxis(prefix.keys, -1, cls.KEY_SLOT_AXIS)
        prefix_values = jnp.moveaxis(prefix.values, -1, cls.VALUE_SLOT_AXIS)
        return cls(prefix_keys, prefix_values, keys, values, **fields)

    @property
    def slots(self) -> int:
        return self.keys.shape[self.KEY_SLOT_AXIS]

    @property
    def prefix_slots(self) -> int:
        return self.prefix_keys.shape[self.KEY_SLOT_AXIS]

    @property
    def heads(self) -> int:
        return self.keys.shape[self.HEAD_AXIS]

    def widened(self, slots: int) -> Self:
        """Returns the same cache with room for `slots` tokens in each row."""

        def padded(array: Array, axis: int) -> Array:
            return jnp.pad(array, [(0, slots - self.slots if n == axis else 0) for n in range(4)])

        keys = padded(self.keys, self.KEY_SLOT_AXIS)
        return replace(self, keys=keys, values=padded(self.values, self.VALUE_SLOT_AXIS))

    def write(
        self,
        keys: Float[Array, "batch time kv_head size"],
        values: Float[Array, "batch time kv_head size"],
        offset: Int[Array, " batch"],
    ) -> Self:
        """Writes new tokens at each row's own offset, so that every row stays contiguous."""

        def written(old: Array, new: Array, axis: int) -> Array:
            write_rows = jax.vmap(jax.lax.dynamic_update_slice_in_dim, (0, 0, 0, None))
            return write_rows(old, jnp.moveaxis(new, 1, axis), offset, axis - 1)

        keys = written(self.keys, keys, self.KEY_SLOT_AXIS)
        return replace(self, keys=keys, values=written(self.values, values, self.VALUE_SLOT_AXIS))

    def attend(
        self,
        queries: Float[Array, "batch time head size"],
        visible: Bool[Array, "batch time slot"],
        in_prefix: Bool[Array, "batch time prefix"] | None = None,
    ) -> Float[Array, "batch time head*size"]:
        """Attends to the `visible` slots, and to the whole prefix or to what `in_prefix` marks."""
        grouped, group = self._grouped(queries), queries.shape[2] // self.heads

        def scores(keys: Array, mask: Array | None) -> Array:
            if mask is None:
                return _matmul(grouped, keys)
            mask = jnp.tile(mask, (1, group, 1))[:, None]
            return jnp.where(mask, _matmul(grouped, keys), MASKED_SCORE)

        early, late = scores(self.prefix_keys, in_prefix), scores(self.keys, visible)
        peak = jnp.maximum(early.max(-1, keepdims=True), late.max(-1, keepdims=True))
        early, late = jnp.exp(early - peak), jnp.exp(late - peak)
        mixed = _matmul(early, self.prefix_values) + _matmul(late, self.values)
        mixed /= early.sum(-1, keepdims=True) + late.sum(-1, keepdims=True)
        return _ungrouped(mixed, queries)

    def attend_to_filled(
        self, queries: Float[Array, "batch 1 head size"], filled: Int[Array, " batch"]
    ) -> Float[Array, "batch 1 head*size"]:
        """Attends from one token of each row to the prefix and the row's first `filled` slots."""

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
        """Attends with an online softmax, and skips the blocks that no row has reached."""
        grouped = self._grouped(queries)

        def read_block(number: Array, so_far: _Partial) -> _Partial:
            # The last block overlaps the one before, unless the slots are a multiple of a block.
            start = jnp.minimum(number * BLOCK, self.slots - BLOCK)
            slot = start + jnp.arange(BLOCK)
            visible = (number * BLOCK <= slot) & (slot < filled[:, None, None, None])
            keys = jax.lax.dynamic_slice_in_dim(self.keys, start, BLOCK, axis=3)
            values = jax.lax.dynamic_slice_in_dim(self.values, start, BLOCK, axis=2)
            scores = jnp.where(visible, _matmul(grouped, keys), MASKED_SCORE)
            return so_far.joined(_weighted(scores, values))

        prefix = _weighted(_matmul(grouped, self.prefix_keys), self.prefix_values)
        whole = jax.lax.fori_loop(0, -(-filled.max() // BLOCK), read_block, prefix)
        return _ungrouped(whole.mixed / whole.total, queries)

    def _grouped(
        self, queries: Float[Array, "batch time head size"]
    ) -> Float[Array, "batch kv_head query size"]:
        """Scales the queries, and groups them by the KV head that they share."""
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
    return _Partial(_matmul(weights, values), weights.sum(-1, keepdims=True), peak)


def _matmul(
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
