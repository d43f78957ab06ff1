"""Idefics3 and SmolVLM, with a SigLIP tower. A frame is always one square tile."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int
from PIL.Image import Resampling

from vagen_jax.errors import InputError
from vagen_jax.models.config import ModelConfig
from vagen_jax.models.decoder_config import MAY_SLIDE, read_decoder
from vagen_jax.models.family import Family, Json
from vagen_jax.models.layers.basic import linear
from vagen_jax.models.layers.vision import siglip
from vagen_jax.models.layers.vision.packs import PackedImages
from vagen_jax.models.layers.vision.pixels import require_processor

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
class TileVision(siglip.SiglipVision):
    """The sizes of the SigLIP tower and of its one tile."""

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
    tied = config.get("tie_word_embeddings", False)
    return ModelConfig(
        family=config["model_type"],
        decoder=read_decoder(text.get("model_type", "llama"), text, tied, layer_types=MAY_SLIDE),
        vision=TileVision(
            **siglip.read_fields(vision, image),
            merge=config.get("scale_factor", 2),
            first_edge=int(image["size"]["longest_edge"]) if image.get("do_resize", True) else None,
            tile_pixels=int(image["max_image_size"]["longest_edge"]),
        ),
        image_token_id=config.get("image_token_id", 128257),
    )


def image_settings(config: Json, image: Json, side: int | None) -> dict[str, Any]:
    """Returns the processor's settings, with splitting into tiles turned off."""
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


class VisionTower(siglip.SiglipTower):
    """SigLIP, with one linear layer as its projector."""

    def __init__(self, config: TileVision, model: ModelConfig, rngs: nnx.Rngs) -> None:
        super().__init__(config, model, rngs)
        merged, width = config.merged_width, model.decoder.width
        self.merger = linear(merged, width, bias=False, dtype=model.dtype, rngs=rngs)

    def encode_packed(self, images: PackedImages) -> Float[Array, "pack token feature"]:
        """Skips the resizing, which would scale even a whole tile up and down again."""
        return self.encode_resized(images.pixels)

    def table_lines(self, count: int) -> Int[np.ndarray, " count"]:
        """Returns the table's line for each of `count` rows, in float32 as in transformers."""
        step = 1 / self.config.table_side
        edges = (step + step * np.arange(self.config.table_side - 1)).astype(np.float32)
        fractions = np.arange(count, dtype=np.float32) * (np.float32(1) / np.float32(count))
        return np.searchsorted(edges, fractions, side="right")


FAMILY = Family(
    read_config,
    to_modules=(
        (r"^decoder\.", "model.text_model."),
        (r"^visual\.merger", "model.connector.modality_projection.proj"),
        *siglip.TO_MODULES,
        (r"^visual\.", "model.vision_model."),
    ),
    tower=VisionTower,
    image_settings=image_settings,
    processor_settings=processor_settings,
    around_image=(("<fake_token_around_image>", "<global-img>"), ("<fake_token_around_image>",)),
)
