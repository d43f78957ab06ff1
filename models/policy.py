"""The policy model, and its shapes without its weights."""

from functools import lru_cache
from typing import cast

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int, UInt8

from vagen_jax.models.config import ModelConfig
from vagen_jax.models.decoder import Decoder, Embedded
from vagen_jax.models.families import family_named
from vagen_jax.models.layers.basic import linear
from vagen_jax.models.layers.int8 import SCALE
from vagen_jax.models.layers.precision import float32_product, matmul_precision
from vagen_jax.models.layers.vision.packs import PackedImages
from vagen_jax.models.parallel.axes import shard_embeddings
from vagen_jax.models.parameters import Weights, map_named, named_leaves


class Policy(nnx.Module):
    """A vision tower, the decoder, and the language-model and value heads on its output.

    It is a pytree of its parameters, so it can be passed to `jax.jit`. Get one with weights from
    `loading.source.initial_policy`.

    Example:
        positions, _ = rope_positions(policy.config, ids, image_grids=[], start=0)
        hidden = policy.decoder(policy.embed(ids), positions).hidden
        logits, values = policy.logits(hidden), policy.values(hidden)
    """

    def __init__(self, config: ModelConfig, rngs: nnx.Rngs) -> None:
        text = config.decoder
        self.config = config
        if tower := family_named(config.family).tower:
            self.visual = tower(config.vision, config, rngs)
        self.decoder = Decoder(config, rngs)
        if not text.tied_head:
            self.lm_head = linear(
                text.width, text.vocab_size, bias=False, dtype=config.dtype, rngs=rngs
            )
        self.value_head = nnx.Linear(text.width, 1, rngs=rngs)

    def encode(
        self, frames: UInt8[Array, "image height width 3"] | PackedImages
    ) -> Float[Array, "image token feature"]:
        """Returns the image features that `embed` takes.

        Under a frozen tower no trained weight goes into them, so they can be computed once.
        """
        with matmul_precision(self.config.dtype):
            if isinstance(frames, PackedImages):
                features = self.visual.encode_packed(frames)
            else:
                features = self.visual.encode(frames)
            return self.visual.project(features) if self.config.frozen_projector else features

    def embed(
        self,
        ids: Int[Array, "batch time"],
        images: Float[Array, "batch image_token feature"] | None = None,
    ) -> Embedded:
        """Returns the input embeddings, then any DeepStack features for the first layers.

        A row's n-th image placeholder takes its n-th image token.
        """
        nth = jnp.cumsum(ids == self.config.image_token_id, axis=1) - 1
        return self.embed_projected(ids, None if images is None else self.project(images), nth)

    def project(self, images: Float[Array, "... feature"]) -> Float[Array, "... level*width"]:
        """Applies the projector to what `encode` returned, unless that has done so."""
        with matmul_precision(self.config.dtype):
            return images if self.config.frozen_projector else self.visual.project(images)

    def embed_projected(
        self,
        ids: Int[Array, "batch time"],
        tokens: Float[Array, "batch image_token level*width"] | None,
        nth: Int[Array, "batch time"],
    ) -> Embedded:
        """Does what `embed` does, where each image placeholder takes the `nth` of `tokens`."""
        # Cast after the lookup, or the gradients of a repeated id would add up in bfloat16.
        words = jnp.take(self.decoder.embed_tokens.embedding[...], ids, 0).astype(self.config.dtype)
        words *= self.config.decoder.embedding_scale
        if not self.config.gathered:
            words = shard_embeddings(words, self.config.mesh)
        if tokens is None:
            return Embedded([words])
        is_image = (ids == self.config.image_token_id)[..., None]
        wide, at = tokens.astype(jnp.float32), jnp.maximum(nth, 0)[..., None]  # As for the words.
        seen = jnp.take_along_axis(wide, at, axis=1, mode="clip").astype(tokens.dtype)
        first, *later = jnp.split(seen, seen.shape[-1] // words.shape[-1], axis=-1)
        levels = [jnp.where(is_image, first, words), *(jnp.where(is_image, x, 0) for x in later)]
        return Embedded(levels, is_image[..., 0])

    def logits(self, hidden: Float[Array, "... width"]) -> Float[Array, "... vocab"]:
        """Returns float32 logits. In bfloat16, a logit near 20 would be off by up to 0.06."""
        tied, table = self.config.decoder.tied_head, self.decoder.embed_tokens
        if self.config.dtype == "float32":
            with matmul_precision(self.config.dtype):
                return table.attend(hidden) if tied else self.lm_head(hidden)
        head = table.embedding[...].T if tied else self.lm_head.kernel[...]
        return float32_product(*(each.astype(self.config.dtype) for each in (hidden, head)))

    def logits_of(
        self, hidden: Float[Array, "batch width"], ids: Int[Array, "batch choice"]
    ) -> Float[Array, "batch choice"]:
        """Returns the logits of the tokens `ids` alone, without the cost of the others."""
        if self.config.decoder.tied_head:
            rows = self.decoder.embed_tokens.embedding[...][ids]
        else:
            rows = jnp.moveaxis(self.lm_head.kernel[...][:, ids], 0, -1)
        return (hidden[:, None].astype(jnp.float32) * rows).sum(-1)

    def values(self, hidden: Float[Array, "... width"]) -> Float[Array, "..."]:
        """Returns the value head's estimate for each hidden state, in float32."""
        with matmul_precision(self.config.dtype):
            return self.value_head(hidden.astype(jnp.float32))[..., 0]


def trained_weights(policy: Policy, as_critic: bool = False) -> Weights:
    """Returns the trainable parameters by name. A critic's leave out the language-model head."""
    return split_weights(policy, as_critic)[0]


def split_weights(policy: Policy, as_critic: bool = False) -> tuple[Weights, Weights]:
    """Returns the trainable parameters by name, and all the others."""
    trained, frozen = Weights(), Weights()
    for name, array in named_leaves(policy).items():
        is_trained = policy.config.trains(name) and not (as_critic and name.startswith("lm_head."))
        (trained if is_trained else frozen)[name] = array
    return trained, frozen


def policy_of(config: ModelConfig, weights: Weights) -> Policy:
    """Puts a policy together from all its parameters by name."""
    return map_named(lambda name, _: weights[name], abstract_policy(config))


class _ConstantRngs:
    """A stand-in for `nnx.Rngs` that always gives the same key.

    Counting out a key for each array takes Flax half a minute at 3B, and shapes need none.
    """

    def __init__(self) -> None:
        self._key = jax.random.key(0)

    def params(self) -> jax.Array:
        return self._key


@lru_cache(maxsize=8)
def abstract_policy(config: ModelConfig) -> Policy:
    """Returns a policy whose arrays are only shapes and dtypes, with no memory behind them."""
    shapes = jax.eval_shape(lambda: Policy(config, cast(nnx.Rngs, _ConstantRngs())))
    names = named_leaves(shapes).keys()

    def retype(name: str, array: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
        is_wide = config.trains(name) or array.ndim == 1 or name.endswith(SCALE)
        dtype = "int8" if name + SCALE in names else "float32" if is_wide else config.frozen_dtype
        return jax.ShapeDtypeStruct(array.shape, jnp.dtype(dtype))

    return map_named(retype, shapes)
