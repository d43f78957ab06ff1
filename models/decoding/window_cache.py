"""The cache of a layer with a sliding window: a ring that holds only each row's latest tokens."""

from dataclasses import dataclass, field, replace
from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from vagen_jax.models.decoding.cache import KVCache
from vagen_jax.models.layers.attention import KeyValues


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class WindowCache(KVCache):
    """A KV cache in which a row's slot n lies at n modulo the ring's size."""

    window: int = field(metadata={"static": True})

    @classmethod
    def of_window(cls, prefix: KeyValues, batch: int, slots: int, window: int) -> Self:
        """Makes empty rows for up to `slots` tokens, after the part of the prefix in view."""
        seen = jax.tree.map(lambda part: part[..., -window:], prefix)
        return cls.after(seen, batch, min(slots, window), window=window)

    def widened(self, slots: int) -> Self:
        """A ring that is smaller than the window has not yet come round, so it can be padded."""
        return super().widened(min(slots, self.window))

    def extended(
        self,
        queries: Float[Array, "batch output head size"],
        keys: Float[Array, "batch time kv_head size"],
        values: Float[Array, "batch time kv_head size"],
        offset: Int[Array, " batch"],
        length: Int[Array, " batch"],
        own: Int[Array, "batch output"],
        reach: Int[Array, "batch output"],
    ) -> tuple[Float[Array, "batch output head*size"], Self]:
        """Attends from new tokens, and writes each row's first `length` of them at `offset`.

        `own` is each query's slot, and `reach` the last that it sees.
        """
        if (
            keys.shape[1] == 1
        ):  # Even as padding, it replaces only a token that has left the window.
            written = self.write(keys, values, offset % self.slots)
            return self._attend(written, queries, self._held(offset + 1), own, reach), written
        new = offset[:, None] + jnp.arange(keys.shape[1])
        both = replace(
            self,
            keys=jnp.concatenate([self.keys, jnp.moveaxis(keys, 1, 3)], axis=3),
            values=jnp.concatenate([self.values, jnp.moveaxis(values, 1, 2)], axis=2),
        )
        mixed = self._attend(both, queries, jnp.hstack([self._held(offset), new]), own, reach)
        since = self._held(offset + length) - offset[:, None]
        source = jnp.where(since < 0, jnp.arange(self.slots), self.slots + since)
        return mixed, replace(
            self,
            keys=jnp.take_along_axis(both.keys, source[:, None, None, :], axis=3),
            values=jnp.take_along_axis(both.values, source[:, None, :, None], axis=2),
        )

    def _held(self, filled: Int[Array, " batch"]) -> Int[Array, "batch place"]:
        """Returns the slot at each place after so many tokens. It is negative if there is none."""
        last = filled[:, None] - 1
        return last - (last - jnp.arange(self.slots)) % self.slots

    def _attend(
        self, cache: KVCache, queries: Array, slots: Array, own: Array, reach: Array
    ) -> Float[Array, "batch output head*size"]:
        slots, too_old = slots[:, None], own[..., None] - self.window
        visible = (slots >= 0) & (slots > too_old) & (slots <= reach[..., None])
        return cache.attend(queries, visible, jnp.arange(-self.prefix_slots, 0) > too_old)
