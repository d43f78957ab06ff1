"""The causal decoder that every model family shares."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from vagen_jax.models.attention import Cache, LayerCache, attend
from vagen_jax.models.config import DecoderConfig
from vagen_jax.models.layers import GatedMLP, linear, rms_norm, rotate, rotation


class SelfAttention(nnx.Module):
    def __init__(self, config: DecoderConfig, dtype: str, rngs: nnx.Rngs) -> None:
        queries, keys = config.heads * config.head_size, config.kv_heads * config.head_size
        self.q_proj = linear(config.width, queries, bias=True, dtype=dtype, rngs=rngs)
        self.k_proj = linear(config.width, keys, bias=True, dtype=dtype, rngs=rngs)
        self.v_proj = linear(config.width, keys, bias=True, dtype=dtype, rngs=rngs)
        self.o_proj = linear(queries, config.width, bias=False, dtype=dtype, rngs=rngs)


class DecoderLayer(nnx.Module):
    def __init__(self, config: DecoderConfig, dtype: str, rngs: nnx.Rngs) -> None:
        width, epsilon = config.width, config.norm_epsilon
        self.head_size = config.head_size
        self.input_layernorm = rms_norm(width, epsilon, dtype=dtype, rngs=rngs)
        self.self_attn = SelfAttention(config, dtype, rngs)
        self.post_attention_layernorm = rms_norm(width, epsilon, dtype=dtype, rngs=rngs)
        self.mlp = GatedMLP(width, config.mlp_width, bias=False, dtype=dtype, rngs=rngs)

    def __call__(
        self,
        x: Float[Array, "batch time width"],
        turned_by: Float[Array, "batch time size"],
        cache: LayerCache | None,
        offset: Int[Array, " batch"] | None,
        wanted: Int[Array, "batch output"] | None,
    ) -> tuple[Float[Array, "batch output width"], LayerCache]:
        def heads(flat: Array) -> Array:
            return flat.reshape(*flat.shape[:2], -1, self.head_size)

        attention, normed = self.self_attn, self.input_layernorm(x)
        keys = rotate(heads(attention.k_proj(normed)), turned_by)
        memory = LayerCache.of(keys, heads(attention.v_proj(normed)))
        if cache is not None:
            memory = cache.extend(memory) if offset is None else cache.write(memory, offset)

        first_slot = memory.slots - x.shape[1] if offset is None else offset[:, None]
        slots = first_slot + (jnp.arange(x.shape[1])[None] if wanted is None else wanted)
        if wanted is not None:
            x, normed, turned_by = (
                jnp.take_along_axis(array, wanted[..., None], axis=1, mode="clip")
                for array in (x, normed, turned_by)
            )
        visible = jnp.arange(memory.slots) <= slots[..., None]
        queries = rotate(heads(attention.q_proj(normed)), turned_by)
        x += attention.o_proj(attend(queries, memory, visible))
        return x + self.mlp(self.post_attention_layernorm(x)), memory


class Decoder(nnx.Module):
    def __init__(self, config: DecoderConfig, dtype: str, remat: bool, rngs: nnx.Rngs) -> None:
        self.config, self.remat = config, remat
        self.embed_tokens = nnx.Embed(config.vocab_size, config.width, dtype=dtype, rngs=rngs)
        self.layers = nnx.List([DecoderLayer(config, dtype, rngs) for _ in range(config.layers)])
        self.norm = rms_norm(config.width, config.norm_epsilon, dtype=dtype, rngs=rngs)

    def __call__(
        self,
        x: Float[Array, "batch time width"],
        positions: Int[Array, "batch time 3"],
        cache: Cache | None = None,
        offset: Int[Array, " batch"] | None = None,
        wanted: Int[Array, "batch output"] | None = None,
    ) -> tuple[Float[Array, "batch output width"], Cache]:
        """Hidden states of new tokens, and the cache with those tokens in it.

        Padding belongs on the right, where causality hides it and later tokens overwrite it.

        Args:
            cache: what came before, if anything.
            offset: where each row writes into `cache`. Without it the cache is extended.
            wanted: the tokens whose outputs are needed. The last layer skips the others.
        """
        turned_by = rotation(self._angles(positions))
        run = jax.checkpoint(DecoderLayer.__call__) if self.remat else DecoderLayer.__call__
        written = []
        for index, layer in enumerate(self.layers):
            outputs = wanted if index == len(self.layers) - 1 else None
            x, memory = run(layer, x, turned_by, cache[index] if cache else None, offset, outputs)
            written.append(memory)
        return self.norm(x), tuple(written)

    def _angles(self, positions: Int[Array, "batch time 3"]) -> Float[Array, "batch time half"]:
        half, sections = self.config.head_size // 2, self.config.rope_sections
        frequencies = (self.config.rope_base ** -(np.arange(half) / half)).astype(np.float32)
        return positions[..., np.repeat(np.arange(len(sections)), sections)] * frequencies
