"""The decoder's attention layer, over whole rows or over a cache that grows."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from vagen_jax.models.attention import LayerCache, attend
from vagen_jax.models.config import ModelConfig
from vagen_jax.models.decoding_cache import GrowingCache
from vagen_jax.models.kernels import attend_causally, has_kernel
from vagen_jax.models.layers import OnePlusNorm, rms_norm, rotate
from vagen_jax.models.lora import adaptable_linear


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

    def __call__(
        self,
        x: Float[Array, "batch time width"],
        cache: LayerCache | GrowingCache | None,
        places: Places,
    ) -> tuple[Float[Array, "batch output width"], LayerCache | GrowingCache]:
        config, (turned_by, offset, wanted, owners, _) = self.model.decoder, places
        keys, values = (_heads(each(x), config.kv_heads) for each in (self.k_proj, self.v_proj))
        new = LayerCache.of(self._placed(keys, self.k_norm, turned_by), values)
        memory: LayerCache | GrowingCache
        if isinstance(cache, GrowingCache):
            assert offset is not None
            memory, first_slot = cache.write(new, offset), offset[:, None]
        else:
            memory = new if cache is None else cache.extend(new)
            first_slot = jnp.full((1, 1), memory.slots - new.slots)

        slots = first_slot + (jnp.arange(new.slots) if wanted is None else wanted)
        visible = jnp.arange(memory.slots) <= slots[..., None]
        if owners is not None:
            visible &= owners[:, None] == jnp.take_along_axis(owners, slots, axis=1)[..., None]
        asked = _heads(self.q_proj(places.only_wanted(x)), config.heads)
        queries, gates = asked[..., : config.head_size], asked[..., config.head_size :]
        queries = self._placed(queries, self.q_norm, places.only_wanted(turned_by))
        if isinstance(memory, GrowingCache):
            mixed = memory.attend(queries, visible)
        elif wanted is None and has_kernel(self.model, len(x)):
            mixed = attend_causally(queries, memory, self.model)
        else:
            mixed = attend(queries, memory, visible)
        if config.gated_attention:
            mixed *= jax.nn.sigmoid(gates).reshape(mixed.shape)
        return self.o_proj(mixed), memory

    def _placed(
        self,
        heads: Float[Array, "batch time head size"],
        norm: nnx.RMSNorm | OnePlusNorm | None,
        turned_by: Float[Array, "batch time turned"],
    ) -> Float[Array, "batch time head size"]:
        normed = heads if norm is None else norm(heads)
        return rotate(normed, turned_by, self.model.decoder.rope_pairs_neighbours)


def _heads(
    flat: Float[Array, "batch time head*size"], count: int
) -> Float[Array, "batch time head size"]:
    return flat.reshape(*flat.shape[:2], count, -1)
