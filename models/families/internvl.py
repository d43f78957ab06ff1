"""InternVL3 and InternVL3.5 in transformers' format. A frame is always one square tile."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from vagen_jax.errors import InputError
from vagen_jax.models.config import ModelConfig, VisionConfig
from vagen_jax.models.decoder_config import MAY_SLIDE, read_decoder, require
from vagen_jax.models.family import Family, Json
from vagen_jax.models.layers.basic import GeluMLP, layer_norm, rms_norm
from vagen_jax.models.layers.stacks import run_blocks
from vagen_jax.models.layers.vision.pixels import (
    CLIP_PROCESSOR,
    Coordinates,
    read_pixel_config,
    require_processor,
)
from vagen_jax.models.layers.vision.position_tables import (
    cubic_between_edges,
    interpolate_positions,
)
from vagen_jax.models.layers.vision.tower import PatchAttention, Patches, Tower, patch_kernel

# transformers' defaults, which published files rely on.
_VISION_DEFAULTS = {
    "hidden_size": 1024,
    "intermediate_size": 4096,
    "num_hidden_layers": 24,
    "num_attention_heads": 16,
    "image_size": 448,
    "patch_size": 14,
    "layer_norm_eps": 1e-6,
    "norm_type": "layer_norm",
    "attention_bias": False,
    "use_qk_norm": False,
    "use_mean_pooling": True,
}
_PROCESSOR_DEFAULTS = CLIP_PROCESSOR | {
    "image_processor_type": "GotOcr2ImageProcessor",
    "size": 384,
}
_MERGE = 2
_MERGER_EPSILON = 1e-5


@dataclass(frozen=True)
class InternVision(VisionConfig):
    """The sizes and switches of InternViT."""

    table_side: int  # Of the learned position table.
    tile_pixels: int
    rms_norms: bool
    qkv_bias: bool
    qk_norm: bool
    last_norm: bool

    def resizes(self, height: int, width: int) -> list[tuple[int, int]]:
        return [(self.tile_pixels, self.tile_pixels)]


def read_config(config: Json, image: Json) -> ModelConfig:
    text, vision = config["text_config"], _VISION_DEFAULTS | config["vision_config"]
    require(config, "downsample_ratio", 1 / _MERGE)
    require(config, "projector_hidden_act", "gelu")
    require(config, "vision_feature_layer", -1)
    require(config, "vision_feature_select_strategy", "default")
    require(vision, "hidden_act", "gelu")
    require(vision, "num_channels", 3)
    require(vision, "use_absolute_position_embeddings", True)
    if vision["norm_type"] != "rms_norm":
        require(vision, "norm_type", "layer_norm")
    # Files from before transformers 5 say it in the text model's section, or not at all.
    tied = config.get("tie_word_embeddings", text.get("tie_word_embeddings", False))
    return ModelConfig(
        family=config["model_type"],
        decoder=read_decoder(text.get("model_type", "qwen2"), text, tied, layer_types=MAY_SLIDE),
        vision=InternVision(
            width=vision["hidden_size"],
            mlp_width=vision["intermediate_size"],
            layers=vision["num_hidden_layers"],
            heads=vision["num_attention_heads"],
            patch_pixels=_side(vision, "patch_size"),
            merge=_MERGE,
            pixels=read_pixel_config(image),
            table_side=_side(vision, "image_size") // _side(vision, "patch_size"),
            tile_pixels=_side(image, "size"),
            norm_epsilon=vision["layer_norm_eps"],
            rms_norms=vision["norm_type"] == "rms_norm",
            qkv_bias=vision["attention_bias"],
            qk_norm=vision["use_qk_norm"],
            last_norm=not vision["use_mean_pooling"],
        ),
        image_token_id=config.get("image_token_id", 151667),
    )


def image_settings(config: Json, image: Json, side: int | None) -> dict[str, Any]:
    """Returns the processor's settings, limited to one square tile."""
    require_processor(image, "GotOcr2", "InternVL")
    require(image, "do_resize", True)
    settings: dict[str, Any] = _PROCESSOR_DEFAULTS | dict(image)
    side = side or _side(settings, "size")
    if side % (unit := _MERGE * _side(_VISION_DEFAULTS | config["vision_config"], "patch_size")):
        raise InputError(f"model.image_pixels must be a multiple of {unit}, not {side}")
    # The whole processor turns `crop_to_patches` on whatever its files say, but heeds the limit.
    one_tile = {"crop_to_patches": False, "min_patches": 1, "max_patches": 1}
    return settings | one_tile | {"do_resize": True, "size": {"height": side, "width": side}}


def processor_settings(vision: InternVision) -> dict[str, Any]:
    return {"image_seq_length": (vision.tile_pixels // vision.token_pixels) ** 2}


def _side(section: Json, key: str) -> int:
    """Returns the side of a square size that is one number, two, or a height and a width."""
    size = section[key]
    if isinstance(size, dict):
        size = [size["height"], size["width"]]
    height, width = size if isinstance(size, list | tuple) else (size, size)
    if height != width:
        raise InputError(f"{key}={section[key]} is not square, which is not supported")
    return int(height)


class VisionBlock(nnx.Module):
    """A pre-norm transformer block with layer scale."""

    def __init__(self, config: InternVision, dtype: str, rngs: nnx.Rngs) -> None:
        width, norm = config.width, rms_norm if config.rms_norms else layer_norm
        self.layernorm_before = norm(width, config.norm_epsilon, dtype=dtype, rngs=rngs)
        self.attention = PatchAttention(
            config, bias=config.qkv_bias, qk_norm=config.qk_norm, dtype=dtype, rngs=rngs
        )
        self.layernorm_after = norm(width, config.norm_epsilon, dtype=dtype, rngs=rngs)
        self.mlp = GeluMLP(width, config.mlp_width, width, tanh=False, dtype=dtype, rngs=rngs)
        self.lambda_1, self.lambda_2 = (nnx.Param(jnp.zeros(width)) for _ in range(2))

    def __call__(self, x: Patches) -> Patches:
        x += (self.lambda_1[...] * self.attention(self.layernorm_before(x))).astype(x.dtype)
        return x + (self.lambda_2[...] * self.mlp(self.layernorm_after(x))).astype(x.dtype)


class Merger(nnx.Module):
    """The projector: a norm and an MLP over each token's patches."""

    def __init__(self, merged: int, model: ModelConfig, rngs: nnx.Rngs) -> None:
        width, dtype = model.decoder.width, model.dtype
        self.layer_norm = layer_norm(merged, _MERGER_EPSILON, dtype=dtype, rngs=rngs)
        self.mlp = GeluMLP(merged, width, width, tanh=False, dtype=dtype, rngs=rngs)

    def __call__(self, x: Float[Array, "... merged"]) -> Float[Array, "... width"]:
        return self.mlp(self.layer_norm(x))


class VisionTower(Tower):
    """InternViT, a vision transformer with a class token."""

    def __init__(self, config: InternVision, model: ModelConfig, rngs: nnx.Rngs) -> None:
        self.config, self.model = config, model
        width, dtype = config.width, model.dtype
        self.patch_embed = patch_kernel(config)
        self.patch_bias = nnx.Param(jnp.zeros(width))
        self.class_token = nnx.Param(jnp.zeros((1, 1, width)))
        self.position_table = nnx.Param(jnp.zeros((1, 1 + config.table_side**2, width)))
        self.blocks = nnx.List(VisionBlock(config, dtype, rngs) for _ in range(config.layers))
        if config.last_norm:
            self.layernorm = layer_norm(width, config.norm_epsilon, dtype=dtype, rngs=rngs)
        self.merger = Merger(config.merged_width, model, rngs)

    def encode_patches(self, x: Patches, coordinates: Coordinates) -> list[Patches]:
        table = self.position_table[...][0]
        positions = interpolate_positions(table[1:], coordinates, cubic_between_edges)
        x += (self.patch_bias[...] + positions).astype(x.dtype)
        first = jnp.broadcast_to(self.class_token[...] + table[0], (len(x), 1, self.config.width))
        x = jnp.concatenate([first.astype(x.dtype), x], axis=1)
        x = run_blocks(list(self.blocks), x, self.model)[:, 1:]
        return [self.layernorm(x) if self.config.last_norm else x]


FAMILY = Family(
    read_config,
    to_modules=(
        (r"^decoder\.", "model.language_model."),
        (r"^visual\.merger\.mlp\.fc", "model.multi_modal_projector.linear_"),
        (r"^visual\.merger", "model.multi_modal_projector"),
        (r"^visual\.blocks", "visual.encoder.layer"),
        (r"attention\.out_proj", "attention.projection_layer"),
        (r"patch_embed$", "embeddings.patch_embeddings.projection.weight"),
        (r"patch_bias$", "embeddings.patch_embeddings.projection.bias"),
        (r"class_token$", "embeddings.cls_token"),
        (r"position_table$", "embeddings.position_embeddings"),
        (r"^visual\.", "model.vision_tower."),
    ),
    to_published=(
        (r"^model\.language_model\.", "language_model.model."),
        (r"^lm_head\.", "language_model.lm_head."),
        (r"^model\.", ""),
    ),
    tower=VisionTower,
    image_settings=image_settings,
    processor_settings=processor_settings,
    around_image=(("<img>",), ("</img>",)),
)
