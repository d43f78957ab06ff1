"""The decoder's attention layer, over whole rows or over a cache that grows."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from vagen_jax.models.config import ModelConfig
from vagen_jax.models.decoding.cache import GrowingCache
from vagen_jax.models.decoding.cudnn_cache import CudnnCache
from vagen_jax.models.layers.attention import LayerCache, attend
from vagen_jax.models.layers.basic import OnePlusNorm, rms_norm, rotate
from vagen_jax.models.layers.kernels import attend_causally, has_kernel
from vagen_jax.models.layers.lora import adaptable_linear

Growing = GrowingCache | CudnnCache


class Places(NamedTuple):
    """Where a pass's tokens stand. `Decoder.__call__` explains the last four."""

    turned_by: Float[Array, "batch time turned"]
    offset: Int[Array, " batch"] | None
    wanted: Int[Array, "batch output"] | None
    owners: Int[Array, "batch slot"] | None
    length: Int[Array, " batch"] | None

    def only_wanted(
        self, array: Float[Array, "batch time channel"]
    ) -> Float[Array, "batch output channel"]:
        if self.wanted is None:
            return array
        return jnp.take_along_axis(array, self.wanted[..., None], axis=1, mode="clip")

    def visible(
        self, first_slot: Int[Array, "#batch 1"], slots: int
    ) -> Bool[Array, "#batch output slot"]:
        """Which slots each wanted token may see, if the pass's tokens start at `first_slot`."""
        every = jnp.arange(self.turned_by.shape[1])
        own = first_slot + (every if self.wanted is None else self.wanted)
        visible = jnp.arange(slots) <= own[..., None]
        if self.owners is None:
            return visible
        return visible & (
            self.owners[:, None] == jnp.take_along_axis(self.owners, own, 1)[..., None]
        )


def decoder_norm(width: int, model: ModelConfig, rngs: nnx.Rngs) -> nnx.RMSNorm | OnePlusNorm:
    kind = OnePlusNorm if model.decoder.norms_add_one else rms_norm
    return kind(width, model.decoder.norm_epsilon, dtype=model.dtype, rngs=rngs)


class SelfAttention(nnx.Module):
    def __init__(self, model: ModelConfig, rngs: nnx.Rngs) -> None:
        config, size, self.model = model.decoder, model.decoder.head_size, model
        queries, keys = config.heads * size, config.kv_heads * size
        layer = partial(adaptable_linear, lora=model.lora, dtype=model.dtype, rngs=rngs)
        with_gates = queries * (1 + config.gated_attention)
        self.q_proj = layer("q_proj", config.width, with_gates, bias=config.qkv_bias)
        self.k_proj = layer("k_proj", config.width, keys, bias=config.qkv_bias)
        self.v_proj = layer("v_proj", config.width, keys, bias=config.qkv_bias)
        self.o_proj = layer("o_proj", queries, config.width, bias=config.output_bias)
        self.q_norm, self.k_norm = (
            decoder_norm(size, model, rngs) if config.qk_norm else None for _ in range(2)
        )
        self.qkv_proj: Any = None  # In decoding's copy of the weights, it replaces those three.

    def __call__(
        self,
        x: Float[Array, "batch time width"],
        cache: LayerCache | Growing | None,
        places: Places,
    ) -> tuple[Float[Array, "batch output width"], LayerCache | Growing]:
        config, turned_by = self.model.decoder, places.turned_by
        asked, keys, values = self._projected(x, places)
        asked = asked.reshape(*asked.shape[:2], config.heads, -1)
        keys, values = (a.reshape(*x.shape[:2], -1, config.head_size) for a in (keys, values))
        queries, gates = asked[..., : config.head_size], asked[..., config.head_size :]
        queries = self._placed(queries, self.q_norm, places.only_wanted(turned_by))
        keys = self._placed(keys, self.k_norm, turned_by)

        memory: LayerCache | Growing
        if isinstance(cache, Growing):
            mixed, memory = _over_growing_cache(queries, keys, values, cache, places)
        else:
            new = LayerCache.of(keys, values)
            memory = new if cache is None else cache.extend(new)
            if places.wanted is None and has_kernel(self.model, len(x)):
                mixed = attend_causally(queries, memory, self.model)
            else:
                first_slot = jnp.full((1, 1), memory.slots - new.slots)
                mixed = attend(queries, memory, places.visible(first_slot, memory.slots))
        if config.gated_attention:
            mixed *= jax.nn.sigmoid(gates).reshape(mixed.shape)
        return self.o_proj(mixed), memory

    def _projected(
        self, x: Float[Array, "batch time width"], places: Places
    ) -> tuple[Float[Array, "batch output _"], Array, Array]:
        """Returns the wanted tokens' queries, and every token's keys and values."""
        if self.qkv_proj is None:
            keys, values = self.k_proj(x), self.v_proj(x)
            return self.q_proj(places.only_wanted(x)), keys, values
        queries, keys, values = self.qkv_proj(x)
        return places.only_wanted(queries), keys, values

    def _placed(
        self,
        heads: Float[Array, "batch time head size"],
        norm: nnx.RMSNorm | OnePlusNorm | None,
        turned_by: Float[Array, "batch time turned"],
    ) -> Float[Array, "batch time head size"]:
        normed = heads if norm is None else norm(heads)
        return rotate(normed, turned_by, self.model.decoder.rope_pairs_neighbours)


def _over_growing_cache(
    queries: Float[Array, "batch output head size"],
    keys: Float[Array, "batch time kv_head size"],
    values: Float[Array, "batch time kv_head size"],
    cache: Growing,
    places: Places,
) -> tuple[Float[Array, "batch output head*size"], Growing]:
    offset, length = places.offset, places.length
    assert offset is not None
    copies = cache.heads // keys.shape[2]  # So that each tensor-parallel shard has a head.
    cache = cache.write(keys.repeat(copies, axis=2), values.repeat(copies, axis=2), offset)
    if keys.shape[1] > 1 or places.owners is not None:
        return cache.attend(queries, places.visible(offset[:, None], cache.slots)), cache
    # A row that has finished its reply feeds padding, which need not read the row's past.
    filled = 1 + (offset if length is None else offset * (length > 0))
    return cache.attend_to_filled(queries, filled), cache
