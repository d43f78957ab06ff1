"""The base class of vision towers, and the attention blocks that several families share."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, ArrayLike, Bool, Float, Int, UInt8

from vagen_jax.models.config import ModelConfig, VisionConfig
from vagen_jax.models.layers.attention import KeyValues, attend
from vagen_jax.models.layers.basic import GatedMLP, GeluMLP, layer_norm, linear, rms_norm
from vagen_jax.models.layers.positions import rope_cos_sin, rotate
from vagen_jax.models.layers.products import product
from vagen_jax.models.layers.vision.packs import PackedImages
from vagen_jax.models.layers.vision.pixels import Coordinates, patch_coordinates, patches, resized
from vagen_jax.models.layers.vision.position_tables import (
    Blend,
    interpolate_by_patch,
    interpolate_positions,
)

Patches = Float[Array, "image patch width"]
PatchRope = Float[Array, "*pack patch size"]
PatchMask = Bool[ArrayLike, "#pack patch patch"]

_QK_NORM_EPSILON = 1e-6
MOST_PATCHES_AT_ONCE, _QUERIES_IN_A_CHUNK = 2048, 256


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
        return self.encode_resized(resized(self.config, frames))

    def encode_packed(self, images: PackedImages) -> Float[Array, "pack token feature"]:
        """Does the same for pictures that the host has resized. Here each fills a pack."""
        return self.encode(images.pixels)

    def encode_resized(
        self, frames: UInt8[Array, "image height width 3"]
    ) -> Float[Array, "image token feature"]:
        coordinates = patch_coordinates(self.config, *frames.shape[1:3])
        return self._by_token(self.encode_patches(self._embedded(frames), coordinates))

    def encode_patches(self, x: Patches, coordinates: Coordinates) -> list[Patches]:
        """Runs the blocks on embedded patches, and returns their output and any DeepStack ones."""
        raise NotImplementedError

    def project(self, features: Float[Array, "... feature"]) -> Float[Array, "... level*width"]:
        """Returns each token's embedding, then anything to add to it after the first layers."""
        return self.merger(features)

    def _embedded(self, frames: UInt8[Array, "image height width 3"]) -> Patches:
        config, dtype, kernel = self.config, self.model.dtype, self.patch_embed[...]
        if kernel.ndim == 5:  # A still image fills every frame of a temporal patch.
            kernel = kernel.astype(jnp.float32).sum(0)
        kernel = kernel.reshape(-1, config.width).astype(dtype)
        return product(patches(config, frames).astype(dtype), kernel)

    def _by_token(self, levels: list[Patches]) -> Float[Array, "image token feature"]:
        """Groups patches. A token's are consecutive, so a pixel shuffle is only a reshape."""
        width = self.config.merged_width
        return jnp.concatenate([level.reshape(len(level), -1, width) for level in levels], -1)


class PatchPlaces(NamedTuple):
    """Where each patch lies. For frames of one size, that is known when the program is compiled."""

    coordinates: Int[Any, "*pack patch 2"]
    sizes: Int[Array, "pack patch 2"] | None = None  # The rows and columns of its picture.
    same_picture: Bool[Array, "pack patch patch"] | None = None

    @classmethod
    def in_packs(cls, places: Int[Array, "pack token 4"], merge: int) -> "PatchPlaces":
        of_token = places.repeat(merge**2, axis=1) * merge
        within = np.tile(np.indices((merge, merge)).reshape(2, -1).T, (places.shape[1], 1))
        picture = jnp.cumsum((places[..., :2] == 0).all(-1), axis=1).repeat(merge**2, axis=1)
        same = picture[..., None] == picture[:, None]
        return cls(of_token[..., :2] + within, of_token[..., 2:], same)

    def positions(self, table: Array, blend: Blend) -> Float[Array, "*pack patch width"]:
        """Returns each patch's embedding from a table of learned positions."""
        if self.sizes is None:
            return interpolate_positions(table, self.coordinates, blend)
        return interpolate_by_patch(table, self.coordinates, self.sizes, blend)


class AnyShapeTower(Tower):
    """A vision transformer for pictures of any shape, which implements `encode_at`."""

    def encode_at(self, x: Patches, places: PatchPlaces) -> list[Patches]:
        """Does what `encode_patches` does. No patch may attend beyond `places.same_picture`."""
        raise NotImplementedError

    def encode_patches(self, x: Patches, coordinates: Coordinates) -> list[Patches]:
        return self.encode_at(x, PatchPlaces(coordinates))

    def encode_packed(self, images: PackedImages) -> Float[Array, "pack token feature"]:
        places = PatchPlaces.in_packs(images.places, self.config.merge)
        return self._by_token(self.encode_at(self._embedded(images.pixels), places))


def patch_kernel(config: VisionConfig, frames: int | None = None) -> nnx.Param:
    """Makes the patch embedding's convolution kernel, with a time axis if `frames` is given."""
    shape = config.patch_pixels, config.patch_pixels, 3, config.width
    return nnx.Param(jnp.zeros(shape if frames is None else (frames, *shape)))


def patch_rope(
    config: VisionConfig, coordinates: Int[Any, "*pack patch 2"], base: float
) -> PatchRope:
    """Returns the cosines and sines of 2-D RoPE: half of each head follows rows, half columns."""
    quarter = config.width // config.heads // 4
    angles = coordinates[..., None] * base ** -(np.arange(quarter) / quarter)
    return rope_cos_sin(jnp.asarray(angles).reshape(*coordinates.shape[:-1], -1))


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
        memory, count = KeyValues.of(keys, values), x.shape[1]
        if count <= MOST_PATCHES_AT_ONCE:
            return self.out_proj(attend(queries, memory, None))
        # All of one frame's scores would take a gibibyte in Gemma 3.
        padded = jnp.pad(queries, ((0, 0), (0, -count % _QUERIES_IN_A_CHUNK), (0, 0), (0, 0)))
        chunks = padded.reshape(len(x), -1, _QUERIES_IN_A_CHUNK, *queries.shape[2:]).swapaxes(0, 1)
        mixed = jax.lax.map(jax.checkpoint(lambda own: attend(own, memory, None)), chunks)
        return self.out_proj(jax.lax.collapse(mixed.swapaxes(0, 1), 1, 3)[:, :count])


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
