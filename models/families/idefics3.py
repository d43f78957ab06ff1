"""Reads the `config.json` of Idefics3 and SmolVLM. A frame is always one square tile."""

from dataclasses import dataclass
from typing import Any

from PIL.Image import Resampling

from vagen_jax.errors import InputError
from vagen_jax.models.config import ModelConfig, VisionConfig
from vagen_jax.models.decoder_config import read_decoder, require
from vagen_jax.models.family import Json
from vagen_jax.models.layers.vision.pixels import read_pixel_config, require_processor

# transformers' defaults, which published files rely on.
_VISION_DEFAULTS = {
    "hidden_size": 1152,
    "intermediate_size": 3072,
    "num_hidden_layers": 12,
    "num_attention_heads": 16,
    "image_size": 224,
    "patch_size": 32,
    "layer_norm_eps": 1e-6,
}
_PROCESSOR_DEFAULTS = {
    "image_processor_type": "Idefics3ImageProcessor",
    "resample": int(Resampling.LANCZOS),
    "image_mean": [0.5] * 3,
    "image_std": [0.5] * 3,
    "size": {"longest_edge": 4 * 364},
    "max_image_size": {"longest_edge": 364},
}
_LONGEST_EDGE = 4096


@dataclass(frozen=True)
class TileVision(VisionConfig):
    table_side: int  # Of the learned position table.
    norm_epsilon: float
    first_edge: int | None  # The processor scales the longer side to this before all else.
    tile_pixels: int

    def resizes(self, height: int, width: int) -> list[tuple[int, int]]:
        tile = self.tile_pixels, self.tile_pixels
        if self.first_edge is None:
            return [tile]
        edge, aspect = self.first_edge, width / height
        shorter = int(edge / aspect if width >= height else edge * aspect)
        shorter = max(shorter + shorter % 2, 1)
        return [(shorter, edge) if width >= height else (edge, shorter), tile]


def read_config(config: Json, image: Json) -> ModelConfig:
    text, vision = config["text_config"], _VISION_DEFAULTS | config["vision_config"]
    require(vision, "hidden_act", "gelu_pytorch_tanh")
    require(vision, "num_channels", 3)
    tied = config.get("tie_word_embeddings", False)
    return ModelConfig(
        family=config["model_type"],
        decoder=read_decoder(text.get("model_type", "llama"), text, tied),
        vision=TileVision(
            width=vision["hidden_size"],
            mlp_width=vision["intermediate_size"],
            layers=vision["num_hidden_layers"],
            heads=vision["num_attention_heads"],
            patch_pixels=vision["patch_size"],
            merge=config.get("scale_factor", 2),
            pixels=read_pixel_config(image),
            table_side=vision["image_size"] // vision["patch_size"],
            norm_epsilon=vision["layer_norm_eps"],
            first_edge=int(image["size"]["longest_edge"]) if image.get("do_resize", True) else None,
            tile_pixels=int(image["max_image_size"]["longest_edge"]),
        ),
        image_token_id=config.get("image_token_id", 128257),
    )


def image_settings(config: Json, image: Json, side: int | None) -> dict[str, Any]:
    require_processor(image, "Idefics3", "SmolVLM")
    settings: dict[str, Any] = _PROCESSOR_DEFAULTS | dict(image) | {"do_image_splitting": False}
    if side is not None:
        settings |= {"size": {"longest_edge": side}, "max_image_size": {"longest_edge": side}}
    patch = (_VISION_DEFAULTS | config["vision_config"])["patch_size"]
    unit, tile = patch * config.get("scale_factor", 2), settings["max_image_size"]["longest_edge"]
    # The processor's own tile may end in a part of a patch, which the tower ignores.
    if tile % unit >= (patch if side is None else 1):
        raise InputError(f"model.image_pixels must be a multiple of {unit}, not {tile}")
    if settings["size"]["longest_edge"] > _LONGEST_EDGE:
        raise InputError(f"an image size above {_LONGEST_EDGE} pixels is not supported")
    return settings


def processor_settings(vision: TileVision) -> dict[str, Any]:
    return {"image_seq_len": (vision.tile_pixels // vision.token_pixels) ** 2}
