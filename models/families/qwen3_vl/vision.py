"""Qwen3-VL's vision tower, with DeepStack: some blocks' outputs reach the decoder as well."""

from itertools import pairwise

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, UInt8

from vagen_jax.models.config import ModelConfig
from vagen_jax.models.families.qwen2_5_vl.patch_layers import (
    NORM_EPSILON,
    PatchAttention,
    embed_patches,
    patch_kernel,
    patch_rotation,
)
from vagen_jax.models.families.qwen3_vl.config import DeepStackVision
from vagen_jax.models.layers.basic import GeluMLP, layer_norm
from vagen_jax.models.layers.stacks import run_blocks
from vagen_jax.models.layers.vision.pixels import patch_places, resized
from vagen_jax.models.layers.vision.position_tables import linear_between_corners, stretched
from vagen_jax.models.layers.vision.tower import Tower


class VisionBlock(nnx.Module):
    def __init__(self, config: DeepStackVision, dtype: str, rngs: nnx.Rngs) -> None:
        width = config.width
        self.norm1 = layer_norm(width, NORM_EPSILON, dtype=dtype, rngs=rngs)
        self.attn = PatchAttention(config, dtype, rngs)
        self.norm2 = layer_norm(width, NORM_EPSILON, dtype=dtype, rngs=rngs)
        self.mlp = GeluMLP(width, config.mlp_width, width, tanh=True, dtype=dtype, rngs=rngs)

    def __call__(
        self, x: Float[Array, "image patch width"], turned_by: Float[Array, "patch size"]
    ) -> Float[Array, "image patch width"]:
        x += self.attn(self.norm1(x), turned_by)
        return x + self.mlp(self.norm2(x))


class Merger(nnx.Module):
    def __init__(self, merged: int, normed: int, model: ModelConfig, rngs: nnx.Rngs) -> None:
        """`normed` features are normalised together: a patch's, or a whole token's."""
        dtype = model.dtype
        self.norm = layer_norm(normed, NORM_EPSILON, dtype=dtype, rngs=rngs)
        self.mlp = GeluMLP(merged, merged, model.decoder.width, tanh=False, dtype=dtype, rngs=rngs)

    def __call__(self, x: Float[Array, "... merged"]) -> Float[Array, "... width"]:
        normed = self.norm(x.reshape(*x.shape[:-1], -1, self.norm.num_features))
        return self.mlp(normed.reshape(x.shape))


class VisionTower(Tower):
    def __init__(self, config: DeepStackVision, model: ModelConfig, rngs: nnx.Rngs) -> None:
        self.config, self.dtype, self.model = config, model.dtype, model
        merged = config.width * config.merge**2
        self.patch_embed = patch_kernel(config)
        self.patch_bias = nnx.Param(jnp.zeros(config.width))
        self.position_table = nnx.Param(jnp.zeros((config.table_side**2, config.width)))
        self.blocks = nnx.List(VisionBlock(config, self.dtype, rngs) for _ in range(config.layers))
        self.merger = Merger(merged, config.width, model, rngs)
        self.deepstack_merger = nnx.List(Merger(merged, merged, model, rngs) for _ in config.taps)

    def encode(
        self, frames: UInt8[Array, "image height width 3"]
    ) -> Float[Array, "image token feature"]:
        config, frames = self.config, resized(self.config, frames)
        places = patch_places(config, *frames.shape[1:3])
        turned_by = patch_rotation(config, places)
        x = embed_patches(config, self.patch_embed[...], frames, self.dtype)
        positions = stretched(self.position_table[...], places, linear_between_corners)
        x += (self.patch_bias[...] + positions).astype(self.dtype)

        blocks, tapped = list(self.blocks), []
        for start, end in pairwise(sorted({0, *(tap + 1 for tap in config.taps), len(blocks)})):
            x = run_blocks(blocks[start:end], x, self.model, turned_by)
            tapped += [x] * (end - 1 in config.taps)
        by_token = len(x), -1, config.merge**2 * config.width
        return jnp.concatenate([level.reshape(by_token) for level in (x, *tapped)], axis=-1)

    def project(self, features: Float[Array, "... feature"]) -> Float[Array, "... level*width"]:
        mergers = [self.merger, *self.deepstack_merger]
        levels = zip(mergers, jnp.split(features, len(mergers), axis=-1), strict=True)
        return jnp.concatenate([merger(level) for merger, level in levels], axis=-1)
