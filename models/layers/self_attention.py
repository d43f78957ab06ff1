"""The decoder's attention layer, over whole rows or with a KV cache."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from vagen_jax.models.config import ModelConfig
from vagen_jax.models.decoding.cache import KVCache
from vagen_jax.models.layers.attention import KeyValues, attend
from vagen_jax.models.layers.basic import OnePlusNorm, linear, rms_norm
from vagen_jax.models.layers.kernels import attend_packed
from vagen_jax.models.layers.positions import rotate


class TokenLayout(NamedTuple):
    """Where a forward pass's tokens stand. `Decoder.__call__` explains the last five fields."""

    rope: Float[Array, "batch time rotary"]
    offset: Int[Array, " batch"] | None
    wanted: Int[Array, "batch output"] | None
    owners: Int[Array, "batch slot"] | None
    length: Int[Array, " batch"] | None
    until: Int[Array, "batch time"] | None

    def select_wanted(
        self, array: Float[Array, "batch time channel"]
    ) -> Float[Array, "batch output channel"]:
        """Keeps only the tokens whose outputs are needed."""
        if self.wanted is None:
            return array
        # In float32, since the gradients of a token that several conversations share are summed.
        wide, at = array.astype(jnp.float32), self.wanted[..., None]
        return jnp.take_along_axis(wide, at, axis=1, mode="clip").astype(array.dtype)

    def visible(
        self, first_slot: Int[Array, "#batch 1"], slots: int
    ) -> Bool[Array, "#batch output slot"]:
        """Returns the wanted tokens' attention mask, if the pass starts at `first_slot`."""
        every = jnp.arange(self.rope.shape[1])
        own = first_slot + (every if self.wanted is None else self.wanted)
        visible = jnp.arange(slots) <= own[..., None]
        if self.owners is None:
            return visible
        owner = jnp.take_along_axis(self.owners, own, 1)
        return visible & (self.owners[:, None] == owner[..., None])


def decoder_norm(width: int, model: ModelConfig, rngs: nnx.Rngs) -> nnx.RMSNorm | OnePlusNorm:
    """Makes an RMS norm of the kind that this model's decoder has."""
    kind = OnePlusNorm if model.decoder.norms_add_one else rms_norm
    return kind(width, model.decoder.norm_epsilon, dtype=model.dtype, rngs=rngs)


class SelfAttention(nnx.Module):
    """Causal grouped-query attention with RoPE, and optionally QK-norm and an output gate."""

    def __init__(self, model: ModelConfig, rngs: nnx.Rngs) -> None:
        config, size, self.model = model.decoder, model.decoder.head_size, model
        queries, keys = config.heads * size, config.kv_heads * size
        layer = partial(linear, lora=model.lora, dtype=model.dtype, rngs=rngs)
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
        queries = rotate(self.q_norm(queries), layout.select_wanted(layout.rope), neighbours)
        keys = rotate(self.k_norm(keys), layout.rope, neighbours)

        memory: KeyValues | KVCache | None = None
        if cache is not None:
            mixed, memory = _attend_with_kv_cache(queries, keys, values, cache, layout)
        elif layout.until is not None:
            mixed = attend_packed(queries, keys, values, layout.wanted, layout.until, self.model)
        else:
            memory = KeyValues.of(keys, values)
            mixed = attend(queries, memory, layout.visible(jnp.zeros((1, 1), int), memory.slots))
        if config.gated_attention:
            mixed *= jax.nn.sigmoid(gates).reshape(mixed.shape)
        return self.o_proj(mixed), memory


def _attend_with_kv_cache(
    queries: Float[Array, "batch output head size"],
    keys: Float[Array, "batch time kv_head size"],
    values: Float[Array, "batch time kv_head size"],
    cache: KVCache,
    layout: TokenLayout,
) -> tuple[Float[Array, "batch output head*size"], KVCache]:
    """Writes the new keys and values into the cache, and attends over it."""
    offset, length = layout.offset, layout.length
    assert offset is not None
    copies = cache.heads // keys.shape[2]  # So that each tensor-parallel shard has a head.
    cache = cache.write(keys.repeat(copies, axis=2), values.repeat(copies, axis=2), offset)
    if keys.shape[1] > 1 or layout.owners is not None:
        return cache.attend(queries, layout.visible(offset[:, None], cache.slots)), cache
    # A row that has finished its reply feeds padding, which need not read the row's past.
    filled = 1 + (offset if length is None else offset * (length > 0))
    return cache.attend_to_filled(queries, filled), cache
