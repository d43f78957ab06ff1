"""Reads Qwen2.5-VL's `config.json`, in the form that transformers 5 saves."""

from collections.abc import Mapping
from typing import Any

from vagen_jax.models.config import DecoderConfig, ModelConfig, VisionConfig


def read_config(config: Mapping[str, Any]) -> ModelConfig:
    text, vision = config["text_config"], config["vision_config"]
    return ModelConfig(
        decoder=DecoderConfig(
            vocab_size=text["vocab_size"],
            width=text["hidden_size"],
            mlp_width=text["intermediate_size"],
            layers=text["num_hidden_layers"],
            heads=text["num_attention_heads"],
            kv_heads=text["num_key_value_heads"],
            head_size=text["hidden_size"] // text["num_attention_heads"],
            norm_epsilon=text["rms_norm_eps"],
            rope_base=text["rope_parameters"]["rope_theta"],
            rope_sections=tuple(text["rope_parameters"]["mrope_section"]),
            tied_head=config["tie_word_embeddings"],
        ),
        vision=VisionConfig(
            width=vision["hidden_size"],
            mlp_width=vision["intermediate_size"],
            layers=vision["depth"],
            heads=vision["num_heads"],
            patch_pixels=vision["patch_size"],
            temporal_patch=vision["temporal_patch_size"],
            merge=vision["spatial_merge_size"],
            window_pixels=vision["window_size"],
            full_attention_layers=tuple(vision["fullatt_block_indexes"]),
            rope_base=(vision.get("rope_parameters") or {}).get("rope_theta", 10_000.0),
        ),
        image_token_id=config["image_token_id"],
    )
