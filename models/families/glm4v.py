"""The dense GLM-4.1V and GLM-4.6V."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from vagen_jax.models.config import ModelConfig
from vagen_jax.models.decoder_config import read_decoder, require, unsupported, with_mrope
from vagen_jax.models.families.qwen_images import QwenVision, processor_for, shared_fields
from vagen_jax.models.family import Family, Json
from vagen_jax.models.layers.basic import GatedMLP, layer_norm, linear, rms_norm
from vagen_jax.models.layers.stacks import run_blocks
from vagen_jax.models.layers.vision.position_tables import (
    cubic_between_edges,
)
from vagen_jax.models.layers.vision.tower import (
    AnyShapeTower,
    Patches,
    PatchPlaces,
    RotaryBlock,
    patch_kernel,
    patch_rope,
)

# transformers' defaults, which published files rely on.
_VISION_DEFAULTS = {
    "depth": 24,
    "hidden_size": 1536,
    "intermediate_size": 13696,
    "out_hidden_size": 4096,
    "num_heads": 12,
    "image_size": 336,
    "patch_size": 14,
    "spatial_merge_size": 2,
    "temporal_patch_size": 2,
    "rms_norm_eps": 1e-5,
}
_DEFAULT_VOLUME = {"shortest_edge": 112 * 112, "longest_edge": 28 * 28 * 15000}
_DENSE = "glm4v_text", "glm4v"
_MERGER_EPSILON = 1e-5


@dataclass(frozen=True)
class GlmVision(QwenVision):
    """The sizes of GLM's tower."""

    table_side: int  # Of the learned position table.
    merger_width: int

    def resizes(self, height: int, width: int) -> list[tuple[int, int]]:
        """Resizes as Qwen does, after growing each side to at least one token."""
        grow = max(self.token_pixels / min(height, width), 1)
        return super().resizes(int(height * grow), int(width * grow))


def read_config(config: Json, image: Json) -> ModelConfig:
    """Reads `config.json`. GLM-4.1V was published with the text model's keys at the top level."""
    text = {"rms_norm_eps": 1e-5, **(config.get("text_config") or config), "head_dim": None}
    if (kind := text.get("model_type", _DENSE[0])) not in _DENSE:
        raise unsupported("its text model", kind, _DENSE)
    vision = _VISION_DEFAULTS | config["vision_config"]
    require(vision, "hidden_act", "silu")
    require(vision, "attention_bias", False)
    tied = any(section.get("tie_word_embeddings") for section in (config, text))
    decoder = replace(
        read_decoder("qwen2", text, tied, may_turn_partly=True),
        rope_pairs_neighbours=True,
        normed_outputs=True,
        fused_mlp=True,
    )
    # The blocks' MLP is as wide as the output, and `intermediate_size` is the merger's.
    blocks = vision | {"intermediate_size": vision["out_hidden_size"]}
    return ModelConfig(
        family=config["model_type"],
        decoder=with_mrope(decoder, text, (8, 12, 12), interleaved=False),
        vision=GlmVision(
            **shared_fields(blocks, {**image, **_areas(vision, image)}),
            table_side=vision["image_size"] // vision["patch_size"],
            merger_width=vision["intermediate_size"],
            norm_epsilon=vision["rms_norm_eps"],
        ),
        image_token_id=config.get("image_token_id", 151343),
    )


def image_settings(config: Json, image: Json, side: int | None) -> dict[str, Any]:
    """Returns the processor's settings, with its bounds on pixels as GLM counts them."""
    vision = _VISION_DEFAULTS | config["vision_config"]
    stated = {"image_processor_type": "Glm4vImageProcessor", **image, **_areas(vision, image)}
    settings = processor_for(vision, stated, side, maker="Glm")
    least, most = (
        round(settings.pop(key) * vision["temporal_patch_size"])
        for key in ("min_pixels", "max_pixels")
    )
    return settings | {"size": {"shortest_edge": least, "longest_edge": most}}


def _areas(vision: Json, image: Json) -> dict[str, float]:
    """Returns the bounds on an image's area. GLM's count each frame of a temporal patch."""
    volume, frames = _DEFAULT_VOLUME | (image.get("size") or {}), vision["temporal_patch_size"]
    return {
        "min_pixels": volume["shortest_edge"] / frames,
        "max_pixels": volume["longest_edge"] / frames,
    }


class Merger(nnx.Module):
    """The projector: a strided convolution over each token's patches, then a gated MLP."""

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


class VisionTower(AnyShapeTower):
    """A vision transformer with both learned and rotary positions."""

    def __init__(self, config: GlmVision, model: ModelConfig, rngs: nnx.Rngs) -> None:
        self.config, self.model = config, model
        norm = partial(rms_norm, config.width, config.norm_epsilon, dtype=model.dtype, rngs=rngs)
        self.patch_embed = patch_kernel(config, config.temporal_patch)
        self.patch_bias = nnx.Param(jnp.zeros(config.width))
        self.post_conv_layernorm = norm()
        self.position_table = nnx.Param(jnp.zeros((config.table_side**2, config.width)))
        self.blocks = nnx.List(
            RotaryBlock(config, gated=True, bias=False, dtype=model.dtype, rngs=rngs)
            for _ in range(config.layers)
        )
        self.post_layernorm = norm()
        self.merger = Merger(config, model, rngs)

    def encode_at(self, x: Patches, places: PatchPlaces) -> list[Patches]:
        x = self.post_conv_layernorm(x + self.patch_bias[...])
        x += places.positions(self.position_table[...], cubic_between_edges).astype(x.dtype)
        rope = patch_rope(self.config, places.coordinates, self.config.rope_base)
        x = run_blocks(list(self.blocks), x, self.model, rope, places.same_picture)
        return [self.post_layernorm(x)]


FAMILY = Family(
    read_config,
    to_modules=(
        (r"^decoder\.", "model.language_model."),
        (r"^visual\.", "model.visual."),
        (r"merger\.downsample$", "downsample.weight"),
        (r"merger\.downsample_bias$", "downsample.bias"),
        (r"merger\.project", "merger.proj"),
        (r"merger\.mlp", "merger"),
        (r"patch_embed$", "patch_embed.proj.weight"),
        (r"patch_bias$", "patch_embed.proj.bias"),
        (r"position_table$", "embeddings.position_embedding.weight"),
    ),
    tower=VisionTower,
    image_settings=image_settings,
)
