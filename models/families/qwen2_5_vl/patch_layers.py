"""The parts of Qwen2.5-VL's tower that other families' share."""

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, ArrayLike, Bool, Float, Int, UInt8

from vagen_jax.models.families.qwen2_5_vl.frames import QwenVision
from vagen_jax.models.layers.attention import LayerCache, attend
from vagen_jax.models.layers.basic import GatedMLP, linear, rms_norm, rotate, rotation
from vagen_jax.models.layers.vision.pixels import patches

NORM_EPSILON = 1e-6


class PatchAttention(nnx.Module):
    def __init__(self, config: QwenVision, dtype: str, rngs: nnx.Rngs, bias: bool = True) -> None:
        self.heads = config.heads
        self.qkv = linear(config.width, 3 * config.width, bias=bias, dtype=dtype, rngs=rngs)
        self.proj = linear(config.width, config.width, bias=bias, dtype=dtype, rngs=rngs)

    def __call__(
        self,
        x: Float[Array, "image patch width"],
        turned_by: Float[Array, "patch size"],
        visible: Bool[ArrayLike, "1 patch patch"] | None = None,
    ) -> Float[Array, "image patch width"]:
        queries, keys, values = (
            part.reshape(*x.shape[:2], self.heads, -1) for part in jnp.split(self.qkv(x), 3, -1)
        )
        memory = LayerCache.of(rotate(keys, turned_by), values)
        return self.proj(attend(rotate(queries, turned_by), memory, visible))


class GatedBlock(nnx.Module):
    def __init__(
        self,
        config: QwenVision,
        dtype: str,
        rngs: nnx.Rngs,
        epsilon: float = NORM_EPSILON,
        bias: bool = True,
    ) -> None:
        self.norm1 = rms_norm(config.width, epsilon, dtype=dtype, rngs=rngs)
        self.attn = PatchAttention(config, dtype, rngs, bias)
        self.norm2 = rms_norm(config.width, epsilon, dtype=dtype, rngs=rngs)
        self.mlp = GatedMLP(config.width, config.mlp_width, bias=bias, dtype=dtype, rngs=rngs)

    def __call__(
        self,
        x: Float[Array, "image patch width"],
        turned_by: Float[Array, "patch size"],
        visible: Bool[ArrayLike, "1 patch patch"] | None,
    ) -> Float[Array, "image patch width"]:
        x += self.attn(self.norm1(x), turned_by, visible)
        return x + self.mlp(self.norm2(x))


def patch_kernel(config: QwenVision) -> nnx.Param:
    side = config.patch_pixels
    return nnx.Param(jnp.zeros((config.temporal_patch, side, side, 3, config.width)))


def embed_patches(
    config: QwenVision,
    kernel: Float[Array, "time side side 3 width"],
    frames: UInt8[Array, "image height width 3"],
    dtype: str,
) -> Float[Array, "image patch width"]:
    # A still image fills every frame of a temporal patch, so their kernels add up.
    still = kernel.astype(jnp.float32).sum(0).reshape(-1, config.width)
    return patches(config, frames).astype(dtype) @ still.astype(dtype)


def patch_rotation(
    config: QwenVision, places: Int[np.ndarray, "patch 2"]
) -> Float[Array, "patch size"]:
    quarter = config.width // config.heads // 4
    frequencies = config.rope_base ** -(np.arange(quarter) / quarter)
    return rotation(jnp.asarray(places[..., None] * frequencies).reshape(len(places), -1))
