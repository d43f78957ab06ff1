"""The causal decoder that every model family shares."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from vagen_jax.models.config import ModelConfig
from vagen_jax.models.decoding.cache import KVCache
from vagen_jax.models.delta_net import GatedDeltaNet, RecurrentCache, RecurrentState
from vagen_jax.models.layers.attention import KeyValues
from vagen_jax.models.layers.basic import GatedMLP
from vagen_jax.models.layers.positions import rope_cos_sin
from vagen_jax.models.layers.precision import matmul_precision
from vagen_jax.models.layers.self_attention import SelfAttention, TokenLayout, decoder_norm
from vagen_jax.models.layers.stacks import run_layers
from vagen_jax.models.parallel.axes import by_batch

Cache = tuple[KeyValues | RecurrentState, ...]
"""Each layer's keys and values, or recurrent state, after a forward pass over some tokens."""
DecodingCache = tuple[KVCache | RecurrentCache, ...]
"""Each layer's preallocated cache for decoding, which begins with a prefix."""


class DecoderLayer(nnx.Module):
    """A pre-norm block of attention or Gated DeltaNet, followed by a gated MLP."""

    def __init__(self, model: ModelConfig, is_recurrent: bool, rngs: nnx.Rngs) -> None:
        config, self.mesh, self.is_recurrent = model.decoder, model.mesh, is_recurrent
        norm = partial(decoder_norm, config.width, model, rngs)
        self.input_layernorm = norm()
        if is_recurrent:
            assert config.delta_net is not None
            self.linear_attn = GatedDeltaNet(config.delta_net, model, rngs)
        else:
            self.self_attn = SelfAttention(model, rngs)
        self.post_attention_layernorm = norm()
        self.mlp = GatedMLP(
            config.width,
            config.mlp_width,
            bias=config.mlp_bias,
            dtype=model.dtype,
            rngs=rngs,
            lora=model.lora,
            fused=config.fused_mlp,
        )
        self.post_self_attn_layernorm = norm() if config.normed_outputs else nnx.identity
        self.post_mlp_layernorm = norm() if config.normed_outputs else nnx.identity

    def __call__(
        self, x: Float[Array, "batch time width"], cache: Any, layout: TokenLayout
    ) -> tuple[Float[Array, "batch output width"], Any]:
        mix = self._linear_attention if self.is_recurrent else self.self_attn
        mixed, cache = mix(self.input_layernorm(x), cache, layout)
        x = layout.select_wanted(x) + self.post_self_attn_layernorm(mixed)
        if layout.wanted is not None:  # After that gather, XLA would spread rows by their width.
            x = by_batch(x, self.mesh)
        expanded = self.mlp(self.post_attention_layernorm(x))
        return x + self.post_mlp_layernorm(expanded), cache

    def _linear_attention(
        self,
        x: Float[Array, "batch time width"],
        cache: RecurrentCache | None,
        layout: TokenLayout,
    ) -> tuple[Float[Array, "batch output width"], RecurrentState | RecurrentCache]:
        if cache is None:
            mixed, after = self.linear_attn(x, None, layout.length, layout.until)
            return layout.select_wanted(mixed), after
        if layout.offset is None or layout.length is None or layout.owners is not None:
            raise ValueError("a recurrent state needs each row's offset and length, and one owner")
        mixed, after = self.linear_attn(x, cache.before(layout.offset), layout.length)
        return layout.select_wanted(mixed), cache._replace(latest=after)


class Decoder(nnx.Module):
    """The language model's token embedding, layers and final norm."""

    def __init__(self, model: ModelConfig, rngs: nnx.Rngs) -> None:
        config, dtype = model.decoder, model.dtype
        self.config, self.model = config, model
        self.embed_tokens = nnx.Embed(config.vocab_size, config.width, dtype=dtype, rngs=rngs)
        self.layers = nnx.List(
            [DecoderLayer(model, n in config.recurrent_layers, rngs) for n in range(config.layers)]
        )
        self.norm = decoder_norm(config.width, model, rngs)

    def __call__(
        self,
        levels: Sequence[Float[Array, "batch time width"]],
        positions: Int[Array, "batch time 3"],
        cache: DecodingCache | None = None,
        offset: Int[Array, " batch"] | None = None,
        wanted: Int[Array, "batch output"] | None = None,
        owners: Int[Array, "batch slot"] | None = None,
        length: Int[Array, " batch"] | None = None,
        until: Int[Array, "batch time"] | None = None,
    ) -> tuple[Float[Array, "batch output width"], tuple[Any, ...]]:
        """Returns the hidden states of new tokens, and the cache with those tokens in it.

        Padding belongs on the right, where causality hides it and later tokens overwrite it.

        Args:
            levels: the embeddings, then anything to add after each of the first layers.
            cache: what came before, if anything. It is written in place.
            offset: where each row writes into a decoding cache.
            wanted: the tokens whose outputs are needed. The last layer skips the others.
            owners: of a decoding cache's slots. A token sees only its own owner's, and the prefix.
            length: the tokens before each row's padding. Only they advance a recurrent state.
            until: for packed rows, which keep no cache. A token is seen from its own slot up to
                this one. Under recurrent layers, conversations must not share tokens.
        """
        frequencies = np.array(self.config.rope_frequencies, np.float32)
        angles = positions[..., np.array(self.config.rope_axes)] * frequencies
        every = TokenLayout(rope_cos_sin(angles), offset, None, owners, length, until)
        x, *additions = levels
        layers, written = list(self.layers), []
        count, before = len(layers), cache or [None] * len(layers)
        period = self.config.period
        # Layers run together up to wherever something is added, and the last runs alone.
        bounds = {*range(min(len(additions) + 1, count)), count - 1, count}
        for start, end in pairwise(sorted(bounds)):
            layout = every._replace(wanted=wanted) if end == count else every

            def call(layer: DecoderLayer, x: Array, old: Any, at: TokenLayout = layout) -> Any:
                with matmul_precision(self.model.dtype):
                    return layer(x, old, at)

            may_scan = offset is None  # A loop would copy a cache that is written in place.
            x, memories = run_layers(
                call, layers[start:end], x, before[start:end], self.model, may_scan, period
            )
            written += memories
            if start < len(additions):
                x += layout.select_wanted(additions[start])
        return by_batch(self.norm(x), self.model.mesh), tuple(written)
