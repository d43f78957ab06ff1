"""The causal decoder that every model family shares."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from vagen_jax.models.attention import LayerCache, attend
from vagen_jax.models.config import ModelConfig
from vagen_jax.models.decoding_cache import GrowingCache
from vagen_jax.models.kernels import attend_causally, has_kernel
from vagen_jax.models.layers import GatedMLP, rms_norm, rotate, rotation
from vagen_jax.models.lora import adaptable_linear
from vagen_jax.models.stacks import run_layers


class SelfAttention(nnx.Module):
    def __init__(self, model: ModelConfig, rngs: nnx.Rngs) -> None:
        config, size = model.decoder, model.decoder.head_size
        queries, keys = config.heads * size, config.kv_heads * size
        layer = partial(adaptable_linear, lora=model.lora, dtype=model.dtype, rngs=rngs)
        self.head_size = size
        self.q_proj = layer("q_proj", config.width, queries, bias=config.qkv_bias)
        self.k_proj = layer("k_proj", config.width, keys, bias=config.qkv_bias)
        self.v_proj = layer("v_proj", config.width, keys, bias=config.qkv_bias)
        self.o_proj = layer("o_proj", queries, config.width, bias=config.output_bias)
        self.q_norm, self.k_norm = (
            rms_norm(size, config.norm_epsilon, dtype=model.dtype, rngs=rngs)
            if config.qk_norm
            else None
            for _ in range(2)
        )

    def heads(
        self, flat: Float[Array, "batch time head*size"], norm: nnx.RMSNorm | None = None
    ) -> Float[Array, "batch time head size"]:
        split = flat.reshape(*flat.shape[:2], -1, self.head_size)
        return split if norm is None else norm(split)


class DecoderLayer(nnx.Module):
    def __init__(self, model: ModelConfig, rngs: nnx.Rngs) -> None:
        config, dtype = model.decoder, model.dtype
        width, epsilon, self.model = config.width, config.norm_epsilon, model
        self.input_layernorm = rms_norm(width, epsilon, dtype=dtype, rngs=rngs)
        self.self_attn = SelfAttention(model, rngs)
        self.post_attention_layernorm = rms_norm(width, epsilon, dtype=dtype, rngs=rngs)
        self.mlp = GatedMLP(
            width, config.mlp_width, bias=config.mlp_bias, dtype=dtype, rngs=rngs, lora=model.lora
        )

    def __call__(
        self,
        x: Float[Array, "batch time width"],
        turned_by: Float[Array, "batch time size"],
        cache: LayerCache | GrowingCache | None,
        offset: Int[Array, " batch"] | None,
        wanted: Int[Array, "batch output"] | None,
        owners: Int[Array, "batch slot"] | None,
    ) -> tuple[Float[Array, "batch output width"], LayerCache | GrowingCache]:
        attention, normed = self.self_attn, self.input_layernorm(x)
        keys = rotate(attention.heads(attention.k_proj(normed), attention.k_norm), turned_by)
        new = LayerCache.of(keys, attention.heads(attention.v_proj(normed)))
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
        if wanted is not None:
            x, normed, turned_by = (_only(wanted, array) for array in (x, normed, turned_by))
        queries = rotate(attention.heads(attention.q_proj(normed), attention.q_norm), turned_by)
        if isinstance(memory, GrowingCache):
            mixed = memory.attend(queries, visible)
        elif wanted is None and has_kernel(self.model, len(x)):
            mixed = attend_causally(queries, memory, self.model)
        else:
            mixed = attend(queries, memory, visible)
        x += attention.o_proj(mixed)
        return x + self.mlp(self.post_attention_layernorm(x)), memory


class Decoder(nnx.Module):
    def __init__(self, model: ModelConfig, rngs: nnx.Rngs) -> None:
        config, dtype = model.decoder, model.dtype
        self.config, self.model = config, model
        self.embed_tokens = nnx.Embed(config.vocab_size, config.width, dtype=dtype, rngs=rngs)
        self.layers = nnx.List([DecoderLayer(model, rngs) for _ in range(config.layers)])
        self.norm = rms_norm(config.width, config.norm_epsilon, dtype=dtype, rngs=rngs)

    def __call__(
        self,
        levels: Sequence[Float[Array, "batch time width"]],
        positions: Int[Array, "batch time 3"],
        cache: Sequence[LayerCache] | Sequence[GrowingCache] | None = None,
        offset: Int[Array, " batch"] | None = None,
        wanted: Int[Array, "batch output"] | None = None,
        owners: Int[Array, "batch slot"] | None = None,
    ) -> tuple[Float[Array, "batch output width"], tuple[Any, ...]]:
        """Hidden states of new tokens, and the cache with those tokens in it.

        Padding belongs on the right, where causality hides it and later tokens overwrite it.

        Args:
            levels: the embeddings, then anything to add after each of the first layers.
            cache: what came before, if anything. It is extended, unless it has room to grow.
            offset: where each row writes into a growing cache.
            wanted: the tokens whose outputs are needed. The last layer skips the others.
            owners: of a growing cache's slots. A token sees only its own owner's, and the prefix.
        """
        turned_by = rotation(self._angles(positions))
        (x, *additions), written, layers = levels, [], list(self.layers)
        count, before = len(layers), cache or [None] * len(layers)
        # Layers run together up to wherever something is added, and the last runs alone.
        for start, end in pairwise(sorted({*range(len(additions) + 1)[:count], count - 1, count})):
            outputs = wanted if end == count else None

            def call(
                layer: DecoderLayer, x: Array, old: Any, only: Array | None = outputs
            ) -> tuple[Array, Any]:
                return layer(x, turned_by, old, offset, only, owners)

            # A loop would copy a cache that is written in place.
            x, memories = run_layers(
                call, layers[start:end], x, before[start:end], self.model, may_scan=offset is None
            )
            written += memories
            if start < len(additions):
                x += additions[start] if outputs is None else _only(outputs, additions[start])
        return self.norm(x), tuple(written)

    def _angles(self, positions: Int[Array, "batch time 3"]) -> Float[Array, "batch time half"]:
        frequencies = np.array(self.config.rope_frequencies, np.float32)
        return positions[..., np.array(self.config.rope_axes)] * frequencies


def _only(
    wanted: Int[Array, "batch output"], array: Float[Array, "batch time channel"]
) -> Float[Array, "batch output channel"]:
    return jnp.take_along_axis(array, wanted[..., None], axis=1, mode="clip")
