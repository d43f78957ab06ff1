"""The base class of vision towers, and the attention blocks that several families share."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, ArrayLike, Bool, Float, UInt8

from vagen_jax.models.config import ModelConfig, VisionConfig
from vagen_jax.models.layers.attention import KeyValues, attend
from vagen_jax.models.layers.basic import GatedMLP, GeluMLP, layer_norm, linear, rms_norm
from vagen_jax.models.layers.positions import rope_cos_sin, rotate
from vagen_jax.models.layers.products import product
from vagen_jax.models.layers.vision.pixels import Coordinates, patch_coordinates, patches, resized

Patches = Float[Array, "image patch width"]
PatchRope = Float[Array, "patch size"]
PatchMask = Bool[ArrayLike, "1 patch patch"]

_QK_NORM_EPSILON = 1e-6


class Tower(nnx.Module):
    """A vision encoder with its projector, which turn images into the decoder's embeddings.

    A vision transformer sets the four attributes below and implements `encode_patches`. Any other
    tower overrides `encode` and `project`. Attributes whose names end in `merger` are the
    projector, which can be trained or frozen apart from the rest.

    Example:
        class LinearTower(Tower):
            def __init__(self, config, model, rngs):
                self.config, self.model = config, model
                self.patch_embed = patch_kernel(config)
                self.merger = nnx.Linear(config.merged_width, model.decoder.width, rngs=rngs)

            def encode_patches(self, x, coordinates):
                return [x]
    """

    config: Any  # The family's `VisionConfig`.
    model: ModelConfig
    patch_embed: nnx.Param
    merger: Callable[[Array], Array]

    def encode(
        self, frames: UInt8[Array, "image height width 3"]
    ) -> Float[Array, "image token feature"]:
        """Returns the features of frames of any size, grouped by image token in reading order."""
        config, dtype, frames = self.config, self.model.dtype, resized(self.config, frames)
        kernel = self.patch_embed[...]
        if kernel.ndim == 5:  # A still image fills every frame of a temporal patch.
            kernel = kernel.astype(jnp.float32).sum(0)
        kernel = kernel.reshape(-1, config.width).astype(dtype)
        x = product(patches(config, frames).astype(dtype), kernel)
        levels = self.encode_patches(x, patch_coordinates(config, *frames.shape[1:3]))
        # A token's patches are consecutive, so a pixel shuffle is only this reshape.
        return jnp.concatenate([y.reshape(len(y), -1, config.merged_width) for y in levels], -1)

    def encode_patches(self, x: Patches, coordinates: Coordinates) -> list[Patches]:
        """Runs the blocks on embedded patches, and returns their output and any DeepStack ones."""
        raise NotImplementedError

    def project(self, features: Float[Array, "... feature"]) -> Float[Array, "... level*width"]:
        """Returns each token's embedding, then anything to add to it after the first layers."""
        return self.merger(features)


def patch_kernel(config: VisionConfig, frames: int | None = None) -> nnx.Param:
    """Makes the patch embedding's convolution kernel, with a time axis if `frames` is given."""
    shape = config.patch_pixels, config.patch_pixels, 3, config.width
    return nnx.Param(jnp.zeros(shape if frames is None else (frames, *shape)))


def patch_rope(config: VisionConfig, coordinates: Coordinates, base: float) -> PatchRope:
    """Returns the cosines and sines of 2-D RoPE: half of each head follows rows, half columns."""
    quarter = config.width // config.heads // 4
    angles = coordinates[..., None] * base ** -(np.arange(quarter) / quarter)
    return rope_cos_sin(jnp.asarray(angles).reshape(len(coordinates), -1))


class PatchAttention(nnx.Module):
    """Self-attention among an image's patches.

    `bias` is for queries, keys and values. The norms of `qk_norm` span all heads together.
    """

    def __init__(
        self, config: VisionConfig, *, bias: bool, qk_norm: bool, dtype: str, rngs: nnx.Rngs
    ) -> None:
        self.heads, width = config.heads, config.width
        layer = partial(linear, width, width, dtype=dtype, rngs=rngs)
        self.q_proj, self.k_proj, self.v_proj = (layer(bias=bias) for _ in range(3))
        self.out_proj = layer(bias=True)
        norm = partial(rms_norm, width, _QK_NORM_EPSILON, dtype=dtype, rngs=rngs)
        self.q_norm = norm() if qk_norm else nnx.identity
        self.k_norm = norm() if qk_norm else nnx.identity

    def __call__(self, x: Patches) -> Patches:
        projected = self.q_norm(self.q_proj(x)), self.k_norm(self.k_proj(x)), self.v_proj(x)
        queries, keys, values = (part.reshape(*x.shape[:2], self.heads, -1) for part in projected)
        return self.out_proj(attend(queries, KeyValues.of(keys, values), None))


class RotaryAttention(nnx.Module):
    """Self-attention among an image's patches, with one QKV matrix and 2-D RoPE."""

    def __init__(self, config: VisionConfig, *, bias: bool, dtype: str, rngs: nnx.Rngs) -> None:
        self.heads = config.heads
        self.qkv = linear(config.width, 3 * config.width, bias=bias, dtype=dtype, rngs=rngs)
        self.proj = linear(config.width, config.width, bias=bias, dtype=dtype, rngs=rngs)

    def __call__(self, x: Patches, rope: PatchRope, mask: PatchMask | None) -> Patches:
        projected = jnp.split(self.qkv(x), 3, -1)
        queries, keys, values = (part.reshape(*x.shape[:2], self.heads, -1) for part in projected)
        memory = KeyValues.of(rotate(keys, rope), values)
        return self.proj(attend(rotate(queries, rope), memory, mask))


class RotaryBlock(nnx.Module):
    """A block of Qwen's or GLM's tower: RMSNorm and SwiGLU if `gated`, else LayerNorm and GELU."""

    def __init__(
        self, config: VisionConfig, *, gated: bool, bias: bool, dtype: str, rngs: nnx.Rngs
    ) -> None:
        width, norm = config.width, rms_norm if gated else layer_norm
        self.norm1 = norm(width, config.norm_epsilon, dtype=dtype, rngs=rngs)
        self.attn = RotaryAttention(config, bias=bias, dtype=dtype, rngs=rngs)
        self.norm2 = norm(width, config.norm_epsilon, dtype=dtype, rngs=rngs)
        self.mlp: GatedMLP | GeluMLP
        if gated:
            self.mlp = GatedMLP(width, config.mlp_width, bias=bias, dtype=dtype, rngs=rngs)
        else:
            self.mlp = GeluMLP(width, config.mlp_width, width, tanh=True, dtype=dtype, rngs=rngs)

    def __call__(self, x: Patches, rope: PatchRope, mask: PatchMask | None = None) -> Patches:
        x += self.attn(self.norm1(x), rope, mask)
        return x + self.mlp(self.norm2(x))
