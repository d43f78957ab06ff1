"""The causal decoder that every model family shares."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from vagen_jax.models.config import ModelConfig
from vagen_jax.models.decoding.cache import KVCache
from vagen_jax.models.delta_net import GatedDeltaNet, RecurrentCache, RecurrentState
from vagen_jax.models.layers.attention import KeyValues
from vagen_jax.models.layers.basic import GatedMLP
from vagen_jax.models.layers.experts import UNKNOWN, MixtureOfExperts
from vagen_jax.models.layers.positions import rope_cos_sin
from vagen_jax.models.layers.precision import matmul_precision
from vagen_jax.models.layers.self_attention import SelfAttention, TokenLayout, decoder_norm
from vagen_jax.models.layers.stacks import run_layers
from vagen_jax.models.parallel.axes import by_batch

Cache = tuple[KeyValues | RecurrentState, ...]
"""Each layer's keys and values, or recurrent state, after a forward pass over some tokens."""
DecodingCache = tuple[KVCache | RecurrentCache, ...]
"""Each layer's preallocated cache for decoding, which begins with a prefix."""


class Embedded(NamedTuple):
    """What the decoder reads."""

    levels: Sequence[Float[Array, "batch time width"]]  # Any but the first follow the first layers.
    is_image: Bool[Array, "batch time"] | None = None


class Decoded(NamedTuple):
    """What the decoder returns."""

    hidden: Float[Array, "batch output width"]
    cache: tuple[Any, ...]
    # `UNKNOWN` where the last layer has skipped a token. A dense model has none.
    experts: Int[Array, "batch time expert_layer active"] | None


class DecoderLayer(nnx.Module):
    """A pre-norm block of attention or Gated DeltaNet, followed by a gated MLP or experts."""

    def __init__(self, model: ModelConfig, index: int, rngs: nnx.Rngs) -> None:
        config, self.mesh = model.decoder, model.mesh
        self.is_recurrent = index in config.recurrent_layers
        self.slides = index in config.sliding_layers
        norm = partial(decoder_norm, config.width, model, rngs)
        self.input_layernorm = norm()
        if self.is_recurrent:
            assert config.delta_net is not None
            self.linear_attn = GatedDeltaNet(config.delta_net, model, rngs)
        else:
            window = config.window.size if config.window and self.slides else None
            self.self_attn = SelfAttention(model, window, rngs)
        self.post_attention_layernorm = norm()
        self.mlp = MixtureOfExperts(model) if index in config.expert_layers else _mlp(model, rngs)
        self.post_self_attn_layernorm = norm() if config.normed_outputs else nnx.identity
        self.post_mlp_layernorm = norm() if config.normed_outputs else nnx.identity

    def __call__(
        self,
        x: Float[Array, "batch time width"],
        cache: Any,
        experts: Int[Array, "batch time active"] | None,
        layout: TokenLayout,
    ) -> tuple[Float[Array, "batch output width"], tuple[Any, Array | None]]:
        """Returns the next `x`, with the layer's cache and any experts that it took."""
        mix = self._linear_attention if self.is_recurrent else self.self_attn
        mixed, cache = mix(self.input_layernorm(x), cache, layout)
        x = layout.select_wanted(x) + self.post_self_attn_layernorm(mixed)
        if layout.wanted is not None:  # After that gather, XLA would spread rows by their width.
            x = by_batch(x, self.mesh)
        normed = self.post_attention_layernorm(x)
        if isinstance(self.mlp, MixtureOfExperts):
            expanded, experts = self.mlp(
                normed, None if experts is None else layout.of_queries(experts)
            )
        else:
            expanded = self.mlp(normed)
        return x + self.post_mlp_layernorm(expanded), (cache, experts)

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
        self.layers = nnx.List([DecoderLayer(model, n, rngs) for n in range(config.layers)])
        self.norm = decoder_norm(config.width, model, rngs)

    def __call__(
        self,
        embedded: Embedded,
        positions: Int[Array, "batch time 3"],
        cache: DecodingCache | None = None,
        offset: Int[Array, " batch"] | None = None,
        wanted: Int[Array, "batch output"] | None = None,
        owners: Int[Array, "batch slot"] | None = None,
        length: Int[Array, " batch"] | None = None,
        until: Int[Array, "batch time"] | None = None,
        experts: Int[Array, "batch time expert_layer active"] | None = None,
    ) -> Decoded:
        """Returns the hidden states of new tokens, and the cache with those tokens in it.

        Padding belongs on the right, where causality hides it and later tokens overwrite it.

        Args:
            embedded: the tokens. A picture must be whole within one pass.
            cache: what came before, if anything. It is written in place.
            offset: where each row writes into a decoding cache.
            wanted: the tokens whose outputs are needed. The last layer skips the others.
            owners: of a decoding cache's slots. A token sees only its own owner's, and the prefix.
            length: the tokens before each row's padding. Only they advance a recurrent state.
            until: for packed rows, which keep no cache. A token is seen from its own slot up to
                this one. Under recurrent layers, conversations must not share tokens.
            experts: those that each token is to take. Where they are `UNKNOWN`, a router chooses.
        """
        config, (x, *additions) = self.config, embedded.levels
        along = positions[..., np.array(config.rope_axes)]
        rope = in_window = rope_cos_sin(along * np.array(config.rope_frequencies, np.float32))
        if config.window is not None:
            in_window = rope_cos_sin(along * np.array(config.window.rope_frequencies, np.float32))
        reach = _ends_of_pictures(embedded.is_image) if config.sees_whole_pictures else None
        every = TokenLayout(rope, offset, None, owners, length, until, reach)
        layers, count, outputs = list(self.layers), config.layers, []
        by_layer = () if experts is None else jnp.unstack(experts, axis=2)
        given = dict(zip(config.expert_layers, by_layer, strict=False))
        inputs = [(old, given.get(n)) for n, old in enumerate(cache or [None] * count)]
        # Layers run together up to wherever something is added, and the last runs alone.
        bounds = {*range(min(len(additions) + 1, count)), count - 1, count}
        for start, end in pairwise(sorted(bounds)):
            layout = every._replace(wanted=wanted) if end == count else every

            def call(layer: DecoderLayer, x: Array, own: Any, at: TokenLayout = layout) -> Any:
                at = at._replace(rope=in_window) if layer.slides else at
                with matmul_precision(self.model.dtype):
                    return layer(x, own[0], own[1], at)

            may_scan = offset is None  # A loop would copy a cache that is written in place.
            x, own = run_layers(
                call, layers[start:end], x, inputs[start:end], self.model, may_scan, config.period
            )
            outputs += own
            if start < len(additions):
                x += layout.select_wanted(additions[start])
        written, taken = map(list, zip(*outputs, strict=True))
        if wanted is not None and taken[-1] is not None:
            taken[-1] = _for_every_token(taken[-1], wanted, positions.shape[1])
        experts = jnp.stack([taken[n] for n in config.expert_layers], 2) if config.experts else None
        return Decoded(by_batch(self.norm(x), self.model.mesh), tuple(written), experts)


def _mlp(model: ModelConfig, rngs: nnx.Rngs) -> GatedMLP:
    config = model.decoder
    return GatedMLP(
        config.width,
        config.mlp_width,
        bias=config.mlp_bias,
        dtype=model.dtype,
        rngs=rngs,
        lora=model.lora,
        int8=model.int8,
        fused=config.fused_mlp,
        gelu=config.gelu,
    )


def _for_every_token(
    experts: Int[Array, "batch output active"], wanted: Int[Array, "batch output"], time: int
) -> Int[Array, "batch time active"]:
    unknown = jnp.full((time, experts.shape[-1]), UNKNOWN, experts.dtype)
    return jax.vmap(lambda at, own: unknown.at[at].set(own))(wanted, experts)


def _ends_of_pictures(
    is_image: Bool[Array, "batch time"] | None,
) -> Int[Array, "batch time"] | None:
    """Gives each image token the index of its picture's last token, and any other its own."""
    if is_image is None:
        return None
    index = jnp.arange(is_image.shape[1])
    goes_on = is_image & jnp.pad(is_image[:, 1:], ((0, 0), (0, 1)))
    return jax.lax.cummin(jnp.where(goes_on, len(index), index), axis=1, reverse=True)
