"""Reads GLM's `config.json`. GLM-4.1V was published with the text model's keys at the top."""

from dataclasses import dataclass, replace
from typing import Any

from vagen_jax.models.config import ModelConfig
from vagen_jax.models.decoder_config import (
    mrope_section,
    read_decoder,
    require,
    unsupported,
    with_axes_in_bands,
)
from vagen_jax.models.families.qwen2_5_vl.frames import QwenVision, processor_for, shared_fields
from vagen_jax.models.family import Json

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


@dataclass(frozen=True)
class GlmVision(QwenVision):
    table_side: int  # Of the learned position table.
    merger_width: int
    norm_epsilon: float

    def resizes(self, height: int, width: int) -> list[tuple[int, int]]:
        """As Qwen does it, once each side is at least a token long."""
        grow = max(self.token_pixels / min(height, width), 1)
        return super().resizes(int(height * grow), int(width * grow))


def read_config(config: Json, image: Json) -> ModelConfig:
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
    bands = mrope_section(text, (8, 12, 12), interleaved=False)
    # The blocks' MLP is as wide as the output, and `intermediate_size` is the merger's.
    blocks = vision | {"intermediate_size": vision["out_hidden_size"]}
    return ModelConfig(
        family=config["model_type"],
        decoder=with_axes_in_bands(decoder, bands),
        vision=GlmVision(
            **shared_fields(blocks, {**image, **_areas(vision, image)}),
            table_side=vision["image_size"] // vision["patch_size"],
            merger_width=vision["intermediate_size"],
            norm_epsilon=vision["rms_norm_eps"],
        ),
        image_token_id=config.get("image_token_id", 151343),
    )


def image_settings(config: Json, image: Json, side: int | None) -> dict[str, Any]:
    vision = _VISION_DEFAULTS | config["vision_config"]
    stated = {"image_processor_type": "Glm4vImageProcessor", **image, **_areas(vision, image)}
    settings = processor_for(vision, stated, side, maker="Glm")
    least, most = (
        round(settings.pop(key) * vision["temporal_patch_size"])
        for key in ("min_pixels", "max_pixels")
    )
    return settings | {"size": {"shortest_edge": least, "longest_edge": most}}


def _areas(vision: Json, image: Json) -> dict[str, float]:
    """The processor's bounds count a still image once for each frame of a temporal patch."""
    volume, frames = _DEFAULT_VOLUME | (image.get("size") or {}), vision["temporal_patch_size"]
    return {
        "min_pixels": volume["shortest_edge"] / frames,
        "max_pixels": volume["longest_edge"] / frames,
    }
