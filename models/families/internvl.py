"""Reads InternVL's `config.json`. A frame is always one square tile."""

from dataclasses import dataclass
from typing import Any

from vagen_jax.errors import InputError
from vagen_jax.models.config import ModelConfig, VisionConfig
from vagen_jax.models.decoder_config import read_decoder, require
from vagen_jax.models.family import Json
from vagen_jax.models.layers.vision.pixels import (
    CLIP_PROCESSOR,
    read_pixel_config,
    require_processor,
)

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


@dataclass(frozen=True)
class InternVision(VisionConfig):
    table_side: int  # Of the learned position table.
    tile_pixels: int
    norm_epsilon: float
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
        decoder=read_decoder(text.get("model_type", "qwen2"), text, tied),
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
    """A size may be one number, two, or a height and a width."""
    size = section[key]
    if isinstance(size, dict):
        size = [size["height"], size["width"]]
    height, width = size if isinstance(size, list | tuple) else (size, size)
    if height != width:
        raise InputError(f"{key}={section[key]} is not square, which is not supported")
    return int(height)
