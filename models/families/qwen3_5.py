"""Reads Qwen3.5's `config.json`."""

from dataclasses import replace

from vagen_jax.errors import InputError
from vagen_jax.models.config import DeltaNetConfig, ModelConfig
from vagen_jax.models.decoder_config import (
    FULL_ATTENTION,
    mrope_section,
    read_decoder,
    with_axes_in_turn,
)
from vagen_jax.models.families.qwen3_vl.config import read_vision
from vagen_jax.models.family import Json

# transformers' defaults.
_TEXT_DEFAULTS = {"head_dim": 256, "partial_rotary_factor": 0.25, "full_attention_interval": 4}
_RECURRENT, _ATTENTION = "linear_attention", FULL_ATTENTION


def read_config(config: Json, image: Json) -> ModelConfig:
    text, tied = _TEXT_DEFAULTS | config["text_config"], config.get("tie_word_embeddings", False)
    decoder = replace(
        read_decoder(
            "qwen3", text, tied, may_turn_partly=True, layer_types=(_RECURRENT, _ATTENTION)
        ),
        gated_attention=True,
        norms_add_one=True,
        delta_net=_read_delta_net(text),
    )
    shares = mrope_section(text, (11, 11, 10), interleaved=True)
    return ModelConfig(
        family=config["model_type"],
        decoder=with_axes_in_turn(decoder, shares),
        vision=read_vision(config["vision_config"], image, taps=()),
        image_token_id=config.get("image_token_id", 248056),
    )


def _read_delta_net(text: Json) -> DeltaNetConfig:
    count = text["num_hidden_layers"]
    kinds = text.get("layer_types") or [
        _RECURRENT if (n + 1) % text["full_attention_interval"] else _ATTENTION
        for n in range(count)
    ]
    if len(kinds) != count or not set(kinds) <= {_RECURRENT, _ATTENTION}:
        raise InputError(f"layer_types must be {_RECURRENT} or {_ATTENTION} for {count} layers")
    if text["linear_num_value_heads"] % text["linear_num_key_heads"]:
        raise InputError("linear_num_value_heads is not a multiple of linear_num_key_heads")
    return DeltaNetConfig(
        layers=tuple(n for n, kind in enumerate(kinds) if kind == _RECURRENT),
        key_heads=text["linear_num_key_heads"],
        value_heads=text["linear_num_value_heads"],
        key_size=text["linear_key_head_dim"],
        value_size=text["linear_value_head_dim"],
        taps=text["linear_conv_kernel_dim"],
    )
