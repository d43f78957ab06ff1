"""GLM's vision tower, with both learned and rotary positions, and its convolutional merger."""

from functools import partial

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, UInt8

from vagen_jax.models.config import ModelConfig
from vagen_jax.models.families.glm4v.config import GlmVision
from vagen_jax.models.families.qwen2_5_vl.patch_layers import (
    GatedBlock,
    embed_patches,
    patch_kernel,
    patch_rotation,
)
from vagen_jax.models.layers.basic import GatedMLP, layer_norm, linear, rms_norm
from vagen_jax.models.layers.stacks import run_blocks
from vagen_jax.models.layers.vision.pixels import patch_places, resized
from vagen_jax.models.layers.vision.position_tables import cubic_between_edges, stretched
from vagen_jax.models.layers.vision.tower import Tower

_MERGER_EPSILON = 1e-5


class Merger(nnx.Module):
    def __init__(self, config: GlmVision, model: ModelConfig, rngs: nnx.Rngs) -> None:
        width, dtype = model.decoder.width, model.dtype
        self.downsample = nnx.Param(jnp.zeros((config.merge, config.merge, config.width, width)))
        self.downsample_bias = nnx.Param(jnp.zeros(width))
        self.project = linear(width, width, bias=False, dtype=dtype, rngs=rngs)
        self.post_projection_norm = layer_norm(width, _MERGER_EPSILON, dtype=dtype, rngs=rngs)
        self.mlp = GatedMLP(width, config.merger_width, bias=False, dtype=dtype, rngs=rngs)

    def __call__(self, x: Float[Array, "... feature"]) -> Float[Array, "... width"]:
        # The convolution's stride is its size, so it is a product with each token's patches.
        kernel = self.downsample[...].reshape(x.shape[-1], -1).astype(x.dtype)
        x = self.project(x @ kernel + self.downsample_bias[...])
        return self.mlp(jax.nn.gelu(self.post_projection_norm(x), approximate=False))


class VisionTower(Tower):
    def __init__(self, config: GlmVision, model: ModelConfig, rngs: nnx.Rngs) -> None:
        self.config, self.dtype, self.model = config, model.dtype, model
        norm = partial(rms_norm, config.width, config.norm_epsilon, dtype=self.dtype, rngs=rngs)
        self.patch_embed = patch_kernel(config)
        self.patch_bias = nnx.Param(jnp.zeros(config.width))
        self.post_conv_layernorm = norm()
        self.position_table = nnx.Param(jnp.zeros((config.table_side**2, config.width)))
        self.blocks = nnx.List(
            GatedBlock(config, self.dtype, rngs, config.norm_epsilon, bias=False)
            for _ in range(config.layers)
        )
        self.post_layernorm = norm()
        self.merger = Merger(config, model, rngs)

    def encode(
        self, frames: UInt8[Array, "image height width 3"]
    ) -> Float[Array, "image token feature"]:
        config, frames = self.config, resized(self.config, frames)
        places = patch_places(config, *frames.shape[1:3])
        x = embed_patches(config, self.patch_embed[...], frames, self.dtype)
        x = self.post_conv_layernorm(x + self.patch_bias[...])
        x += stretched(self.position_table[...], places, cubic_between_edges).astype(self.dtype)
        x = run_blocks(list(self.blocks), x, self.model, patch_rotation(config, places), None)
        return self.post_layernorm(x).reshape(len(x), -1, config.merge**2 * config.width)

    def project(self, features: Float[Array, "... feature"]) -> Float[Array, "... width"]:
        return self.merger(features)
