"""Qwen3-MoE and Qwen3-VL-MoE: Qwen3's decoder, with a mixture of experts as its MLP."""

from dataclasses import replace
from typing import Any

from vagen_jax.errors import InputError
from vagen_jax.models.config import DecoderConfig, ExpertsConfig, ModelConfig
from vagen_jax.models.decoder_config import MAY_SLIDE, SLIDING_ATTENTION, read_decoder
from vagen_jax.models.families import qwen3_vl, text_only
from vagen_jax.models.family import Json

# transformers' defaults, which published files rely on.
_TEXT_DEFAULTS = {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768}
_VL_DEFAULTS = {"num_experts": 60, "num_experts_per_tok": 4, "moe_intermediate_size": 1408}


def _completed(text: Json, defaults: Json) -> dict[str, Any]:
    given = {key: value for key, value in text.items() if value is not None}
    return {**defaults, "head_dim": text["hidden_size"] // text["num_attention_heads"], **given}


def _with_experts(decoder: DecoderConfig, text: Json, renormalises: bool) -> DecoderConfig:
    count, active = text.get("num_local_experts", text["num_experts"]), text["num_experts_per_tok"]
    every, dense = text.get("decoder_sparse_step", 1), text.get("mlp_only_layers", ())
    layers = tuple(n for n in range(decoder.layers) if (n + 1) % every == 0 and n not in dense)
    if not count or not layers:
        return decoder
    if not 0 < active <= count:
        raise InputError(f"num_experts_per_tok={active} should be 1 to num_experts={count}")
    experts = ExpertsConfig(layers, count, active, text["moe_intermediate_size"], renormalises)
    return replace(decoder, experts=experts)


def _read_text_config(config: Json, image: Json) -> ModelConfig:
    text = _completed(config, _TEXT_DEFAULTS)
    # Unlike Qwen3, it slides in all layers or in none.
    slides = text.get("use_sliding_window") and config.get("sliding_window", True)
    text["layer_types"] = [SLIDING_ATTENTION] * text["num_hidden_layers"] * bool(slides)
    decoder = read_decoder("qwen3", text, text.get("tie_word_embeddings", False), False, MAY_SLIDE)
    decoder = _with_experts(decoder, text, text.get("norm_topk_prob", False))
    return ModelConfig(config["model_type"], decoder)


def _read_config(config: Json, image: Json) -> ModelConfig:
    text = _completed(config["text_config"], _VL_DEFAULTS)
    model = qwen3_vl.read_config({**config, "text_config": text}, image)
    return replace(model, decoder=_with_experts(model.decoder, text, renormalises=True))


FAMILY = replace(qwen3_vl.FAMILY, read_config=_read_config, stacks_experts=True)
TEXT_FAMILY = replace(text_only.FAMILY, read_config=_read_text_config)
