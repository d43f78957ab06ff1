"""Qwen2.5-VL's vision tower: patches, windowed attention with 2-D RoPE, and the merger."""

import jax
from flax import nnx
from jaxtyping import Array, Bool, Float, UInt8

from vagen_jax.models.config import ModelConfig
from vagen_jax.models.families.qwen2_5_vl.config import WindowedVision
from vagen_jax.models.families.qwen2_5_vl.patch_layers import (
    NORM_EPSILON,
    GatedBlock,
    embed_patches,
    patch_kernel,
    patch_rotation,
)
from vagen_jax.models.layers.basic import linear, rms_norm
from vagen_jax.models.layers.stacks import run_layers
from vagen_jax.models.layers.vision.pixels import patch_places, resized
from vagen_jax.models.layers.vision.tower import Tower


class Merger(nnx.Module):
    def __init__(self, config: WindowedVision, outputs: int, dtype: str, rngs: nnx.Rngs) -> None:
        merged = config.width * config.merge**2
        self.ln_q = rms_norm(config.width, NORM_EPSILON, dtype=dtype, rngs=rngs)
        self.expand = linear(merged, merged, bias=True, dtype=dtype, rngs=rngs)
        self.project = linear(merged, outputs, bias=True, dtype=dtype, rngs=rngs)

    def __call__(self, x: Float[Array, "... feature"]) -> Float[Array, "... out"]:
        normed = self.ln_q(x.reshape(*x.shape[:-1], -1, self.ln_q.num_features)).reshape(x.shape)
        return self.project(jax.nn.gelu(self.expand(normed), approximate=False))


class VisionTower(Tower):
    def __init__(self, config: WindowedVision, model: ModelConfig, rngs: nnx.Rngs) -> None:
        self.config, self.dtype, self.model = config, model.dtype, model
        self.patch_embed = patch_kernel(config)
        self.blocks = nnx.List(GatedBlock(config, self.dtype, rngs) for _ in range(config.layers))
        self.merger = Merger(config, model.decoder.width, self.dtype, rngs)

    def encode(
        self, frames: UInt8[Array, "image height width 3"]
    ) -> Float[Array, "image token feature"]:
        config, frames = self.config, resized(self.config, frames)
        places = patch_places(config, *frames.shape[1:3])
        turned_by = patch_rotation(config, places)
        window = places // (config.window_pixels // config.token_pixels * config.merge)
        same_window = (window[:, None] == window).all(-1)[None]

        x = embed_patches(config, self.patch_embed[...], frames, self.dtype)
        is_full = [index in config.full_attention_layers for index in range(config.layers)]

        def call(block: GatedBlock, x: Array, full: Bool[Array, ""]) -> tuple[Array, None]:
            return block(x, turned_by, full | same_window if window.any() else None), None

        x, _ = run_layers(call, list(self.blocks), x, is_full, self.model)
        return x.reshape(len(x), -1, config.merge**2 * config.width)

    def project(self, features: Float[Array, "... feature"]) -> Float[Array, "... width"]:
        return self.merger(features)
