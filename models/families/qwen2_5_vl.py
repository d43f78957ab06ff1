"""Reads Qwen2.5-VL's `config.json`. Published files keep the text model's keys at the top."""

from dataclasses import dataclass
from typing import Any

from vagen_jax.models.config import ModelConfig
from vagen_jax.models.decoder_config import (
    mrope_section,
    read_decoder,
    require,
    with_axes_in_bands,
)
from vagen_jax.models.families.qwen2_5_vl.frames import QwenVision, processor_for, shared_fields
from vagen_jax.models.family import Json

# transformers' defaults, which some published files rely on.
_VISION_DEFAULTS = {
    "depth": 32,
    "hidden_size": 3584,
    "intermediate_size": 3420,
    "num_heads": 16,
    "patch_size": 14,
    "spatial_merge_size": 2,
    "temporal_patch_size": 2,
    "window_size": 112,
    "fullatt_block_indexes": [7, 15, 23, 31],
}


@dataclass(frozen=True)
class WindowedVision(QwenVision):
    window_pixels: int
    full_attention_layers: tuple[int, ...]


def read_config(config: Json, image: Json) -> ModelConfig:
    text = {"rms_norm_eps": 1e-5, "rope_theta": 1e6, **(config.get("text_config") or config)}
    vision = _VISION_DEFAULTS | config["vision_config"]
    require(vision, "hidden_act", "silu")
    tied = any(section.get("tie_word_embeddings") for section in (config, text))
    decoder = read_decoder("qwen2", text, tied)
    return ModelConfig(
        family=config["model_type"],
        decoder=with_axes_in_bands(decoder, mrope_section(text, (16, 24, 24), interleaved=False)),
        vision=WindowedVision(
            **shared_fields(vision, image),
            window_pixels=vision["window_size"],
            full_attention_layers=tuple(vision["fullatt_block_indexes"]),
        ),
        image_token_id=config.get("image_token_id", 151655),
    )


def image_settings(config: Json, image: Json, side: int | None) -> dict[str, Any]:
    return processor_for(_VISION_DEFAULTS | config["vision_config"], image, side)
