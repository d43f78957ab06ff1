"""InternViT, with its class token and layer scale, and the projector after its pixel shuffle."""

from functools import partial

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, UInt8

from vagen_jax.models.config import ModelConfig
from vagen_jax.models.families.internvl.config import InternVision
from vagen_jax.models.layers.attention import LayerCache, attend
from vagen_jax.models.layers.basic import GeluMLP, layer_norm, linear, rms_norm
from vagen_jax.models.layers.stacks import run_blocks
from vagen_jax.models.layers.vision.pixels import patch_places, patches, resized
from vagen_jax.models.layers.vision.position_tables import cubic_between_edges, stretched
from vagen_jax.models.layers.vision.tower import Tower

_QK_EPSILON, _MERGER_EPSILON = 1e-6, 1e-5


class PatchAttention(nnx.Module):
    def __init__(self, config: InternVision, dtype: str, rngs: nnx.Rngs) -> None:
        self.heads, width = config.heads, config.width
        layer = partial(linear, width, width, dtype=dtype, rngs=rngs)
        self.q_proj, self.k_proj, self.v_proj = (layer(bias=config.qkv_bias) for _ in range(3))
        self.out_proj = layer(bias=True)
        self.q_norm, self.k_norm = (
            rms_norm(width, _QK_EPSILON, dtype=dtype, rngs=rngs) if config.qk_norm else None
            for _ in range(2)
        )

    def __call__(self, x: Float[Array, "image patch width"]) -> Float[Array, "image patch width"]:
        def heads(flat: Array, norm: nnx.RMSNorm | None = None) -> Array:
            """The norm is over all heads together."""
            return (flat if norm is None else norm(flat)).reshape(*x.shape[:2], self.heads, -1)

        memory = LayerCache.of(heads(self.k_proj(x), self.k_norm), heads(self.v_proj(x)))
        return self.out_proj(attend(heads(self.q_proj(x), self.q_norm), memory, None))


class VisionBlock(nnx.Module):
    def __init__(self, config: InternVision, dtype: str, rngs: nnx.Rngs) -> None:
        width, norm = config.width, rms_norm if config.rms_norms else layer_norm
        self.layernorm_before = norm(width, config.norm_epsilon, dtype=dtype, rngs=rngs)
        self.attention = PatchAttention(config, dtype, rngs)
        self.layernorm_after = norm(width, config.norm_epsilon, dtype=dtype, rngs=rngs)
        self.mlp = GeluMLP(width, config.mlp_width, width, tanh=False, dtype=dtype, rngs=rngs)
        self.lambda_1, self.lambda_2 = (nnx.Param(jnp.zeros(width)) for _ in range(2))

    def __call__(self, x: Float[Array, "image patch width"]) -> Float[Array, "image patch width"]:
        x += (self.lambda_1[...] * self.attention(self.layernorm_before(x))).astype(x.dtype)
        return x + (self.lambda_2[...] * self.mlp(self.layernorm_after(x))).astype(x.dtype)


class Merger(nnx.Module):
    def __init__(self, merged: int, model: ModelConfig, rngs: nnx.Rngs) -> None:
        width, dtype = model.decoder.width, model.dtype
        self.layer_norm = layer_norm(merged, _MERGER_EPSILON, dtype=dtype, rngs=rngs)
        self.mlp = GeluMLP(merged, width, width, tanh=False, dtype=dtype, rngs=rngs)


class VisionTower(Tower):
    def __init__(self, config: InternVision, model: ModelConfig, rngs: nnx.Rngs) -> None:
        self.config, self.dtype, self.model = config, model.dtype, model
        side, width, dtype = config.patch_pixels, config.width, model.dtype
        self.patch_embed = nnx.Param(jnp.zeros((side, side, 3, width)))
        self.patch_bias = nnx.Param(jnp.zeros(width))
        self.class_token = nnx.Param(jnp.zeros((1, 1, width)))
        self.position_table = nnx.Param(jnp.zeros((1, 1 + config.table_side**2, width)))
        self.blocks = nnx.List(VisionBlock(config, dtype, rngs) for _ in range(config.layers))
        if config.last_norm:
            self.layernorm = layer_norm(width, config.norm_epsilon, dtype=dtype, rngs=rngs)
        self.merger = Merger(width * config.merge**2, model, rngs)

    def encode(
        self, frames: UInt8[Array, "image height width 3"]
    ) -> Float[Array, "image token feature"]:
        config, frames = self.config, resized(self.config, frames)
        # Patches are in token order from the start, which is all that the pixel shuffle does.
        places, table = patch_places(config, *frames.shape[1:3]), self.position_table[...][0]
        kernel = self.patch_embed[...].reshape(-1, config.width).astype(self.dtype)
        x = patches(config, frames).astype(self.dtype) @ kernel
        positions = stretched(table[1:], places, cubic_between_edges)
        x += (self.patch_bias[...] + positions).astype(self.dtype)
        first = jnp.broadcast_to(self.class_token[...] + table[0], (len(x), 1, config.width))
        x = jnp.concatenate([first.astype(self.dtype), x], axis=1)

        x = run_blocks(list(self.blocks), x, self.model)[:, 1:]
        x = self.layernorm(x) if config.last_norm else x
        return x.reshape(len(x), -1, config.merge**2 * config.width)

    def project(self, features: Float[Array, "... feature"]) -> Float[Array, "... width"]:
        return self.merger.mlp(self.merger.layer_norm(features))
