"""Qwen2.5-VL's vision tower: patches, windowed attention with 2-D RoPE, and the merger."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int, UInt8

from vagen_jax.models.attention import LayerCache, attend
from vagen_jax.models.config import ModelConfig, VisionConfig
from vagen_jax.models.layers import GatedMLP, linear, rms_norm, rotate, rotation

PIXEL_MEAN = np.array([0.48145466, 0.4578275, 0.40821073], np.float32)
PIXEL_STD = np.array([0.26862954, 0.26130258, 0.27577711], np.float32)
_NORM_EPSILON = 1e-6


class PatchAttention(nnx.Module):
    def __init__(self, config: VisionConfig, dtype: str, rngs: nnx.Rngs) -> None:
        self.heads = config.heads
        self.qkv = linear(config.width, 3 * config.width, bias=True, dtype=dtype, rngs=rngs)
        self.proj = linear(config.width, config.width, bias=True, dtype=dtype, rngs=rngs)

    def __call__(
        self,
        x: Float[Array, "image patch width"],
        turned_by: Float[Array, "patch size"],
        visible: Bool[np.ndarray, "1 patch patch"] | None,
    ) -> Float[Array, "image patch width"]:
        queries, keys, values = (
            part.reshape(*x.shape[:2], self.heads, -1) for part in jnp.split(self.qkv(x), 3, -1)
        )
        memory = LayerCache.of(rotate(keys, turned_by), values)
        return self.proj(attend(rotate(queries, turned_by), memory, visible))


class VisionBlock(nnx.Module):
    def __init__(self, config: VisionConfig, dtype: str, rngs: nnx.Rngs) -> None:
        self.norm1 = rms_norm(config.width, _NORM_EPSILON, dtype=dtype, rngs=rngs)
        self.attn = PatchAttention(config, dtype, rngs)
        self.norm2 = rms_norm(config.width, _NORM_EPSILON, dtype=dtype, rngs=rngs)
        self.mlp = GatedMLP(config.width, config.mlp_width, bias=True, dtype=dtype, rngs=rngs)

    def __call__(
        self,
        x: Float[Array, "image patch width"],
        turned_by: Float[Array, "patch size"],
        visible: Bool[np.ndarray, "1 patch patch"] | None,
    ) -> Float[Array, "image patch width"]:
        x += self.attn(self.norm1(x), turned_by, visible)
        return x + self.mlp(self.norm2(x))


class Merger(nnx.Module):
    def __init__(self, config: VisionConfig, outputs: int, dtype: str, rngs: nnx.Rngs) -> None:
        merged = config.width * config.merge**2
        self.ln_q = rms_norm(config.width, _NORM_EPSILON, dtype=dtype, rngs=rngs)
        self.expand = linear(merged, merged, bias=True, dtype=dtype, rngs=rngs)
        self.project = linear(merged, outputs, bias=True, dtype=dtype, rngs=rngs)

    def __call__(self, x: Float[Array, "image patch width"]) -> Float[Array, "image token out"]:
        merged = self.ln_q(x).reshape(len(x), -1, self.expand.in_features)
        return self.project(jax.nn.gelu(self.expand(merged), approximate=False))


class VisionTower(nnx.Module):
    def __init__(self, model: ModelConfig, rngs: nnx.Rngs) -> None:
        config, dtype = model.vision, model.dtype
        self.config, self.dtype, self.remat = config, dtype, model.remat
        shape = (config.temporal_patch, config.patch_pixels, config.patch_pixels, 3, config.width)
        self.patch_embed = nnx.Param(nnx.initializers.lecun_normal()(rngs.params(), shape))
        self.blocks = nnx.List([VisionBlock(config, dtype, rngs) for _ in range(config.layers)])
        self.merger = Merger(config, model.decoder.width, dtype, rngs)

    def __call__(
        self, frames: UInt8[Array, "image height width 3"]
    ) -> Float[Array, "image token out"]:
        """Image tokens in reading order. Both sides must be multiples of `token_pixels`."""
        config = self.config
        places = _patch_places(config, *frames.shape[1:3])
        quarter = config.width // config.heads // 4
        frequencies = config.rope_base ** -(np.arange(quarter) / quarter)
        turned_by = rotation(jnp.asarray(places[..., None] * frequencies).reshape(len(places), -1))
        window = places // (config.window_pixels // config.token_pixels * config.merge)
        same_window = (window[:, None] == window).all(-1)[None] if window.any() else None

        x = self._embed_patches(frames)
        run = jax.checkpoint(VisionBlock.__call__) if self.remat else VisionBlock.__call__
        for index, block in enumerate(self.blocks):
            visible = None if index in config.full_attention_layers else same_window
            x = run(block, x, turned_by, visible)
        return self.merger(x)

    def _embed_patches(
        self, frames: UInt8[Array, "image height width 3"]
    ) -> Float[Array, "image patch width"]:
        merge, side = self.config.merge, self.config.patch_pixels
        rows, columns = self.config.token_grid(*frames.shape[1:3])
        patches = frames.reshape(-1, rows, merge, side, columns, merge, side * 3)
        # Fused with the arithmetic below, this reordering would stop it from being vectorised.
        patches = jax.lax.optimization_barrier(patches.transpose(0, 1, 4, 2, 5, 3, 6))
        patches = patches.reshape(len(frames), -1, side * side * 3)
        mean, std = np.tile(PIXEL_MEAN, side * side), np.tile(PIXEL_STD, side * side)
        pixels = (patches.astype(jnp.float32) - 255 * mean) * (1 / (255 * std))
        # A still image fills every frame of a temporal patch, so their kernels add up.
        kernel = self.patch_embed[...].sum(0).reshape(side * side * 3, -1)
        return pixels.astype(self.dtype) @ kernel.astype(self.dtype)


def _patch_places(config: VisionConfig, height: int, width: int) -> Int[np.ndarray, "patch 2"]:
    """Row and column of each patch. Those that merge into one token are consecutive."""
    rows, columns = config.token_grid(height, width)
    places = np.indices((rows * config.merge, columns * config.merge))
    blocks = places.reshape(2, rows, config.merge, columns, config.merge)
    return blocks.transpose(1, 3, 2, 4, 0).reshape(-1, 2)
