"""A vision tower, the decoder, and the two heads that read its output."""

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from vagen_jax.models.config import ModelConfig
from vagen_jax.models.decoder import Decoder
from vagen_jax.models.layers import linear
from vagen_jax.models.qwen2_5_vl.vision import VisionTower


class Policy(nnx.Module):
    def __init__(self, config: ModelConfig, rngs: nnx.Rngs) -> None:
        text = config.decoder
        self.config = config
        self.visual = VisionTower(config, rngs)
        self.decoder = Decoder(text, config.dtype, config.remat, rngs)
        if not text.tied_head:
            self.lm_head = linear(
                text.width, text.vocab_size, bias=False, dtype=config.dtype, rngs=rngs
            )
        self.value_head = nnx.Linear(text.width, 1, rngs=rngs)

    def embed(
        self,
        ids: Int[Array, "batch time"],
        image_tokens: Float[Array, "batch image_token width"] | None = None,
    ) -> Float[Array, "batch time width"]:
        """A row's n-th placeholder takes its n-th image token."""
        words = self.decoder.embed_tokens(ids)
        if image_tokens is None:
            return words
        is_image = ids == self.config.image_token_id
        nth = jnp.maximum(jnp.cumsum(is_image, axis=1) - 1, 0)
        seen = jnp.take_along_axis(image_tokens, nth[..., None], axis=1, mode="clip")
        return jnp.where(is_image[..., None], seen, words)

    def logits(self, hidden: Float[Array, "... width"]) -> Float[Array, "... vocab"]:
        tied = self.config.decoder.tied_head
        head = self.decoder.embed_tokens.attend if tied else self.lm_head
        return head(hidden).astype(jnp.float32)

    def values(self, hidden: Float[Array, "... width"]) -> Float[Array, "..."]:
        return self.value_head(hidden.astype(jnp.float32))[..., 0]
