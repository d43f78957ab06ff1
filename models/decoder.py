"""The causal decoder that every model family shares."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from vagen_jax.models.config import ModelConfig
from vagen_jax.models.delta_net import GatedDeltaNet, GrowingRecurrence, Recurrence
from vagen_jax.models.layers.attention import LayerCache
from vagen_jax.models.layers.basic import FusedGatedMLP, GatedMLP, rotation
from vagen_jax.models.layers.precision import products_in
from vagen_jax.models.layers.self_attention import Growing, Places, SelfAttention, decoder_norm
from vagen_jax.models.layers.stacks import run_layers
from vagen_jax.models.parallel.axes import by_batch

Cache = tuple[LayerCache | Recurrence, ...]
"""What each layer keeps of some tokens that have been read."""
DecodingCache = tuple[Growing | GrowingRecurrence, ...]
"""The same with room to grow, after a prefix."""


class DecoderLayer(nnx.Module):
    def __init__(self, model: ModelConfig, is_recurrent: bool, rngs: nnx.Rngs) -> None:
        config, width, self.is_recurrent = model.decoder, model.decoder.width, is_recurrent
        self.input_layernorm = decoder_norm(width, model, rngs)
        if is_recurrent:
            assert config.delta_net is not None
            self.linear_attn = GatedDeltaNet(config.delta_net, model, rngs)
        else:
            self.self_attn = SelfAttention(model, rngs)
        self.post_attention_layernorm = decoder_norm(width, model, rngs)
        self.mesh = model.mesh
        self.mlp = (FusedGatedMLP if config.fused_mlp else GatedMLP)(
            *(width, config.mlp_width),
            bias=config.mlp_bias,
            dtype=model.dtype,
            rngs=rngs,
            lora=model.lora,
        )
        self.post_self_attn_layernorm, self.post_mlp_layernorm = (
            decoder_norm(width, model, rngs) if config.normed_outputs else None for _ in range(2)
        )

    def __call__(
        self, x: Float[Array, "batch time width"], cache: Any, places: Places
    ) -> tuple[Float[Array, "batch output width"], Any]:
        mix = self._recur if self.is_recurrent else self.self_attn
        mixed, cache = mix(self.input_layernorm(x), cache, places)
        x = places.only_wanted(x) + _normed(self.post_self_attn_layernorm, mixed)
        if places.wanted is not None:  # After that gather, XLA would spread rows by their width.
            x = by_batch(x, self.mesh)
        expanded = self.mlp(self.post_attention_layernorm(x))
        return x + _normed(self.post_mlp_layernorm, expanded), cache

    def _recur(
        self,
        x: Float[Array, "batch time width"],
        cache: Recurrence | GrowingRecurrence | None,
        places: Places,
    ) -> tuple[Float[Array, "batch output width"], Recurrence | GrowingRecurrence]:
        if not isinstance(cache, GrowingRecurrence):
            mixed, after = self.linear_attn(x, cache, places.length)
            return places.only_wanted(mixed), after
        if places.offset is None or places.length is None or places.owners is not None:
            raise ValueError("a recurrent state needs each row's offset and length, and one owner")
        mixed, after = self.linear_attn(x, cache.before(places.offset), places.length)
        return places.only_wanted(mixed), cache._replace(latest=after)


class Decoder(nnx.Module):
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
        cache: Cache | DecodingCache | None = None,
        offset: Int[Array, " batch"] | None = None,
        wanted: Int[Array, "batch output"] | None = None,
        owners: Int[Array, "batch slot"] | None = None,
        length: Int[Array, " batch"] | None = None,
    ) -> tuple[Float[Array, "batch output width"], tuple[Any, ...]]:
        """Hidden states of new tokens, and the cache with those tokens in it.

        Padding belongs on the right, where causality hides it and later tokens overwrite it.

        Args:
            levels: the embeddings, then anything to add after each of the first layers.
            cache: what came before, if anything. It is extended, unless it has room to grow.
            offset: where each row writes into a growing cache.
            wanted: the tokens whose outputs are needed. The last layer skips the others.
            owners: of a growing cache's slots. A token sees only its own owner's, and the prefix.
            length: the tokens before each row's padding. Only they advance a recurrent state.
        """
        every = Places(rotation(self._angles(positions)), offset, None, owners, length)
        (x, *additions), written, layers = levels, [], list(self.layers)
        count, before = len(layers), cache or [None] * len(layers)
        # Layers run together up to wherever something is added, and the last runs alone.
        for start, end in pairwise(sorted({*range(len(additions) + 1)[:count], count - 1, count})):
            places = every._replace(wanted=wanted) if end == count else every

            def call(layer: DecoderLayer, x: Array, old: Any, at: Places = places) -> Any:
                with products_in(self.model.dtype):
                    return layer(x, old, at)

            x, memories = run_layers(
                *(call, layers[start:end], x, before[start:end], self.model),
                may_scan=offset is None,  # A loop would copy a cache that is written in place.
                period=self.config.period,
            )
            written += memories
            if start < len(additions):
                x += places.only_wanted(additions[start])
        return by_batch(self.norm(x), self.model.mesh), tuple(written)

    def _angles(self, positions: Int[Array, "batch time 3"]) -> Float[Array, "batch time half"]:
        frequencies = np.array(self.config.rope_frequencies, np.float32)
        return positions[..., np.array(self.config.rope_axes)] * frequencies


def _normed(norm: Any, x: Float[Array, "... width"]) -> Float[Array, "... width"]:
    return x if norm is None else norm(x)
