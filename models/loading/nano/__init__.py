"""Nano: a Qwen2.5-VL small enough to train from random weights on two CPU cores."""

from collections.abc import Sequence

from transformers import PreTrainedTokenizerFast

from vagen_jax.models.loading.nano.tokenizer import build_tokenizer
from vagen_jax.models.loading.spec import ModelSpec

_VOCAB_MULTIPLE = 64  # Spare rows let any usual `tp` divide the output layer.


def nano_spec(width: int, layers: int, vision_layers: int, words: Sequence[str] = ()) -> ModelSpec:
    """Returns the description of a nano of these sizes, with one more token for each of `words`."""
    tokenizer = build_tokenizer(words)
    frequencies = width // 8
    config_json = {
        "architectures": ["Qwen2_5_VLForConditionalGeneration"],
        "model_type": "qwen2_5_vl",
        "tie_word_embeddings": False,
        **image_token_ids(tokenizer),
        "text_config": {
            "vocab_size": -(-len(tokenizer) // _VOCAB_MULTIPLE) * _VOCAB_MULTIPLE,
            "hidden_size": width,
            "intermediate_size": 2 * width,
            "num_hidden_layers": layers,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "rms_norm_eps": 1e-6,
            "bos_token_id": tokenizer.pad_token_id,
            "eos_token_id": tokenizer.eos_token_id,
            "rope_parameters": {
                "rope_type": "default",
                # Rows and columns get the lowest frequencies. Under the usual base of a million
                # they would hardly turn across a board six cells wide.
                "rope_theta": 10.0,
                "mrope_section": [frequencies // 4, *[frequencies * 3 // 8] * 2],
            },
        },
        "vision_config": {
            "depth": vision_layers,
            "hidden_size": width,
            "intermediate_size": 2 * width,
            "out_hidden_size": width,
            "num_heads": 4,
            "patch_size": 16,
            "temporal_patch_size": 2,
            "spatial_merge_size": 1,
            "window_size": 112,
            "fullatt_block_indexes": [vision_layers - 1],
        },
    }
    # Any frame of whole tokens keeps its size.
    image_json = {
        "processor_class": "Qwen2_5_VLProcessor",
        "min_pixels": 16**2,
        "max_pixels": 2**24,
    }
    return ModelSpec(config_json, tokenizer, image_json)


def image_token_ids(tokenizer: PreTrainedTokenizerFast) -> dict[str, int]:
    """Returns the entries of `config.json` that name Qwen's image and video tokens."""
    token_id = tokenizer.convert_tokens_to_ids
    return {
        "image_token_id": token_id("<|image_pad|>"),
        "video_token_id": token_id("<|video_pad|>"),
        "vision_start_token_id": token_id("<|vision_start|>"),
        "vision_end_token_id": token_id("<|vision_end|>"),
    }
