"""The decoder's attention layer, over whole rows or with a KV cache."""

from functools import partial
from operator import getitem
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from vagen_jax.models.config import ModelConfig
from vagen_jax.models.decoding.cache import KVCache
from vagen_jax.models.decoding.window_cache import WindowCache
from vagen_jax.models.layers.attention import KeyValues, attend
from vagen_jax.models.layers.basic import OnePlusNorm, linear, rms_norm
from vagen_jax.models.layers.block_attention import Window
from vagen_jax.models.layers.kernels import attend_packed
from vagen_jax.models.layers.positions import rotate, sum_of_seen


class TokenLayout(NamedTuple):
    """Where a forward pass's tokens stand. `Decoder.__call__` explains the fields after `rope`."""

    rope: Float[Array, "batch time rotary"]
    offset: Int[Array, " batch"] | None
    wanted: Int[Array, "batch output"] | None
    owners: Int[Array, "batch slot"] | None
    length: Int[Array, " batch"] | None
    until: Int[Array, "batch time"] | None
    reach: Int[Array, "batch time"] | None = None  # The last token that each sees, if not itself.

    def select_wanted(
        self, array: Float[Array, "batch time channel"]
    ) -> Float[Array, "batch output channel"]:
        """Keeps only the tokens whose outputs are needed."""
        if self.wanted is None:
            return array
        # In float32, since the gradients of a token that several conversations share are summed.
        wide, at = array.astype(jnp.float32), self.wanted[..., None]
        return jnp.take_along_axis(wide, at, axis=1, mode="clip").astype(array.dtype)

    def of_queries(self, array: Int[Array, "batch time ..."]) -> Int[Array, "batch output ..."]:
        """Does the same for integers."""
        return array if self.wanted is None else jax.vmap(getitem)(array, self.wanted)

    def query_slots(self, first_slot: Int[Array, "#batch 1"]) -> tuple[Array, Array]:
        """Returns each wanted token's slot and the last that it sees, from the first slot on."""
        own = first_slot + (jnp.arange(self.rope.shape[1]) if self.wanted is None else self.wanted)
        return own, own if self.reach is None else first_slot + self.of_queries(self.reach)

    def visible(
        self, first_slot: Int[Array, "#batch 1"], slots: int
    ) -> Bool[Array, "#batch output slot"]:
        """Returns the wanted tokens' attention mask, if the pass starts at `first_slot`."""
        own, reach = self.query_slots(first_slot)
        visible = jnp.arange(slots) <= reach[..., None]
        if self.owners is None:
            return visible
        owner = jnp.take_along_axis(self.owners, own, 1)
        return visible & (self.owners[:, None] == owner[..., None])


def decoder_norm(width: int, model: ModelConfig, rngs: nnx.Rngs) -> nnx.RMSNorm | OnePlusNorm:
    """Makes an RMS norm of the kind that this model's decoder has."""
    kind = OnePlusNorm if model.decoder.norms_add_one else rms_norm
    return kind(width, model.decoder.norm_epsilon, dtype=model.dtype, rngs=rngs)


class SelfAttention(nnx.Module):
    """Causal grouped-query attention with RoPE, and optionally a window, QK-norm and a gate."""

    def __init__(self, model: ModelConfig, window: int | None, rngs: nnx.Rngs) -> None:
        self.window = window
        config, size, self.model = model.decoder, model.decoder.head_size, model
        queries, keys = config.heads * size, config.kv_heads * size
        layer = partial(linear, lora=model.lora, int8=model.int8, dtype=model.dtype, rngs=rngs)
        with_gates = queries * (1 + config.gated_attention)
        self.q_proj = layer(config.width, with_gates, "q_proj", bias=config.qkv_bias)
        self.k_proj = layer(config.width, keys, "k_proj", bias=config.qkv_bias)
        self.v_proj = layer(config.width, keys, "v_proj", bias=config.qkv_bias)
        self.o_proj = layer(queries, config.width, "o_proj", bias=config.output_bias)
        self.q_norm = decoder_norm(size, model, rngs) if config.qk_norm else nnx.identity
        self.k_norm = decoder_norm(size, model, rngs) if config.qk_norm else nnx.identity
        self.qkv_proj: Any = None  # In decoding's copy of the weights, it replaces those three.

    def __call__(
        self,
        x: Float[Array, "batch time width"],
        cache: KVCache | None,
        layout: TokenLayout,
    ) -> tuple[Float[Array, "batch output width"], KeyValues | KVCache | None]:
        config, neighbours = self.model.decoder, self.model.decoder.rope_pairs_neighbours
        if self.qkv_proj is None:
            keys, values = self.k_proj(x), self.v_proj(x)
            queries = self.q_proj(layout.select_wanted(x))
        else:
            queries, keys, values = self.qkv_proj(x)
            queries = layout.select_wanted(queries)
        queries = queries.reshape(*queries.shape[:2], config.heads, -1)
        keys, values = (a.reshape(*x.shape[:2], -1, config.head_size) for a in (keys, values))
        queries, gates = queries[..., : config.head_size], queries[..., config.head_size :]
        rope = layout.select_wanted(layout.rope) * config.query_scale
        queries = rotate(self.q_norm(queries), rope, neighbours)
        keys = rotate(self.k_norm(keys), layout.rope, neighbours)

        memory: KeyValues | KVCache | None = None
        if cache is not None:
            mixed, memory = _attend_with_kv_cache(queries, keys, values, cache, layout, self.window)
        elif layout.until is not None:
            mixed = self._attend_packed(queries, keys, values, layout)
        else:
            memory, start = KeyValues.of(keys, values), jnp.zeros((1, 1), int)
            visible = layout.visible(start, memory.slots)
            if self.window is not None:
                own, _ = layout.query_slots(start)
                visible &= jnp.arange(memory.slots) > own[..., None] - self.window
            mixed = attend(queries, memory, visible)
        if config.gated_attention:
            mixed *= jax.nn.sigmoid(gates).reshape(mixed.shape)
        return self.o_proj(mixed), memory

    def _attend_packed(
        self, queries: Array, keys: Array, values: Array, layout: TokenLayout
    ) -> Float[Array, "batch output head*size"]:
        assert (until := layout.until) is not None
        # No branch begins within a picture, so each of its tokens sees what its last does.
        slots = layout.wanted if layout.reach is None else layout.of_queries(layout.reach)
        window = None
        if self.window is not None:
            depths = sum_of_seen(jnp.ones_like(until), until)
            window = Window(layout.of_queries(depths) - self.window + 1, depths)
        return attend_packed(queries, keys, values, slots, until, self.model, window)


def _attend_with_kv_cache(
    queries: Float[Array, "batch output head size"],
    keys: Float[Array, "batch time kv_head size"],
    values: Float[Array, "batch time kv_head size"],
    cache: KVCache,
    layout: TokenLayout,
    window: int | None,
) -> tuple[Float[Array, "batch output head*size"], KVCache]:
    """Writes the new keys and values into the cache, and attends over it."""
    offset, length = layout.offset, layout.length
    assert offset is not None
    copies = cache.heads // keys.shape[2]  # So that each tensor-parallel shard has a head.
    keys, values = keys.repeat(copies, axis=2), values.repeat(copies, axis=2)
    if isinstance(cache, WindowCache):
        assert length is not None
        slots = layout.query_slots(offset[:, None])
        return cache.extended(queries, keys, values, offset, length, *slots)
    cache = cache.write(keys, values, offset)
    if window is not None:  # Conversations share the row, so a distance counts only what is seen.
        assert layout.reach is None
        visible = layout.visible(offset[:, None], cache.slots)
        distance = jax.lax.cumsum(visible.astype(int), axis=2, reverse=True)
        in_prefix = distance[..., :1] + jnp.arange(cache.prefix_slots, 0, -1) <= window
        return cache.attend(queries, visible & (distance <= window), in_prefix), cache
    if keys.shape[1] > 1 or layout.owners is not None:
        return cache.attend(queries, layout.visible(offset[:, None], cache.slots)), cache
    # A row that has finished its reply feeds padding, which need not read the row's past.
    filled = 1 + (offset if length is None else offset * (length > 0))
    return cache.attend_to_filled(queries, filled), cache
