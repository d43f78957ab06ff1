"""The SigLIP tower of Idefics3 and SmolVLM, and the connector after its pixel shuffle."""

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int, UInt8

from vagen_jax.models.config import ModelConfig
from vagen_jax.models.families.idefics3.config import TileVision
from vagen_jax.models.layers.attention import LayerCache, attend
from vagen_jax.models.layers.basic import GeluMLP, layer_norm, linear
from vagen_jax.models.layers.stacks import run_blocks
from vagen_jax.models.layers.vision.pixels import patch_places, patches, resized
from vagen_jax.models.layers.vision.tower import Tower


class PatchAttention(nnx.Module):
    def __init__(self, config: TileVision, dtype: str, rngs: nnx.Rngs) -> None:
        self.heads = config.heads
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (
            linear(config.width, config.width, bias=True, dtype=dtype, rngs=rngs) for _ in range(4)
        )

    def __call__(self, x: Float[Array, "image patch width"]) -> Float[Array, "image patch width"]:
        queries, keys, values = (
            project(x).reshape(*x.shape[:2], self.heads, -1)
            for project in (self.q_proj, self.k_proj, self.v_proj)
        )
        return self.out_proj(attend(queries, LayerCache.of(keys, values), None))


class VisionBlock(nnx.Module):
    def __init__(self, config: TileVision, dtype: str, rngs: nnx.Rngs) -> None:
        width, epsilon = config.width, config.norm_epsilon
        self.layer_norm1 = layer_norm(width, epsilon, dtype=dtype, rngs=rngs)
        self.self_attn = PatchAttention(config, dtype, rngs)
        self.layer_norm2 = layer_norm(width, epsilon, dtype=dtype, rngs=rngs)
        self.mlp = GeluMLP(width, config.mlp_width, width, tanh=True, dtype=dtype, rngs=rngs)

    def __call__(self, x: Float[Array, "image patch width"]) -> Float[Array, "image patch width"]:
        x += self.self_attn(self.layer_norm1(x))
        return x + self.mlp(self.layer_norm2(x))


class VisionTower(Tower):
    def __init__(self, config: TileVision, model: ModelConfig, rngs: nnx.Rngs) -> None:
        self.config, self.dtype, self.model = config, model.dtype, model
        side, width, dtype = config.patch_pixels, config.width, model.dtype
        self.patch_embed = nnx.Param(jnp.zeros((side, side, 3, width)))
        self.patch_bias = nnx.Param(jnp.zeros(width))
        self.position_table = nnx.Param(jnp.zeros((config.table_side**2, width)))
        self.blocks = nnx.List(VisionBlock(config, dtype, rngs) for _ in range(config.layers))
        self.post_layernorm = layer_norm(width, config.norm_epsilon, dtype=dtype, rngs=rngs)
        merged = width * config.merge**2
        self.merger = linear(merged, model.decoder.width, bias=False, dtype=dtype, rngs=rngs)

    def encode(
        self, frames: UInt8[Array, "image height width 3"]
    ) -> Float[Array, "image token feature"]:
        config = self.config
        side = config.tile_pixels - config.tile_pixels % config.patch_pixels
        frames = resized(config, frames)[:, :side, :side]
        # Patches are in token order from the start, which is all that the pixel shuffle does.
        row, column = self._table_lines(side // config.patch_pixels)[
            patch_places(config, side, side).T
        ]
        kernel = self.patch_embed[...].reshape(-1, config.width).astype(self.dtype)
        x = patches(config, frames).astype(self.dtype) @ kernel
        positions = self.position_table[...][row * config.table_side + column]
        x += (self.patch_bias[...] + positions).astype(self.dtype)

        x = run_blocks(list(self.blocks), x, self.model)
        return self.post_layernorm(x).reshape(len(x), -1, config.merge**2 * config.width)

    def project(self, features: Float[Array, "... feature"]) -> Float[Array, "... width"]:
        return self.merger(features)

    def _table_lines(self, count: int) -> Int[np.ndarray, " count"]:
        """Where each of `count` rows falls in the table, in float32 as transformers has it."""
        step = 1 / self.config.table_side
        edges = (step + step * np.arange(self.config.table_side - 1)).astype(np.float32)
        fractions = np.arange(count, dtype=np.float32) * (np.float32(1) / np.float32(count))
        return np.searchsorted(edges, fractions, side="right")
