"""Reads Qwen3-VL's `config.json`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from vagen_jax.errors import InputError
from vagen_jax.models.config import ModelConfig
from vagen_jax.models.decoder_config import (
    mrope_section,
    read_decoder,
    require,
    with_axes_in_turn,
)
from vagen_jax.models.families.qwen2_5_vl.frames import QwenVision, shared_fields
from vagen_jax.models.family import Json


@dataclass(frozen=True)
class DeepStackVision(QwenVision):
    table_side: int  # Of the learned position table.
    taps: tuple[int, ...]  # The blocks whose outputs reach the decoder's first layers.


def read_config(config: Json, image: Json) -> ModelConfig:
    text, vision = {"rope_theta": 5e5, **config["text_config"]}, config["vision_config"]
    decoder = read_decoder("qwen3", text, config.get("tie_word_embeddings", False))
    shares = mrope_section(text, (24, 20, 20), interleaved=True)
    return ModelConfig(
        family=config["model_type"],
        decoder=with_axes_in_turn(decoder, shares),
        vision=read_vision(vision, image, vision["deepstack_visual_indexes"]),
        image_token_id=config.get("image_token_id", 151655),
    )


def read_vision(vision: Json, image: Json, taps: Sequence[int]) -> DeepStackVision:
    require(vision, "hidden_act", "gelu_pytorch_tanh")
    if list(taps) != sorted(set(taps) & set(range(vision["depth"]))):
        raise InputError(f"deepstack_visual_indexes={list(taps)} are not rising block numbers")
    return DeepStackVision(
        **shared_fields(vision, image),
        table_side=math.isqrt(vision["num_position_embeddings"]),
        taps=tuple(taps),
    )
