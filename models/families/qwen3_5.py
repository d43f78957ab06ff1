"""Qwen3.5: Qwen3-VL's tower without DeepStack, on a decoder that is mostly Gated DeltaNet."""

from dataclasses import replace

from vagen_jax.errors import InputError
from vagen_jax.models.config import DeltaNetConfig, ModelConfig
from vagen_jax.models.decoder_config import FULL_ATTENTION, read_decoder, with_mrope
from vagen_jax.models.families import qwen3_vl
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
    return ModelConfig(
        family=config["model_type"],
        decoder=with_mrope(decoder, text, (11, 11, 10), interleaved=True),
        vision=qwen3_vl.read_vision(config["vision_config"], image, deepstack=()),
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
        conv_size=text["linear_conv_kernel_dim"],
    )


FAMILY = replace(
    qwen3_vl.FAMILY,
    read_config=read_config,
    to_modules=(
        *qwen3_vl.FAMILY.to_modules,
        (r"\.taps$", ".conv1d.weight"),
        (r"\.log_rate$", ".A_log"),
    ),
    unused_tensors=(r"^mtp\.",),  # A head that drafts several tokens, for servers.
)
