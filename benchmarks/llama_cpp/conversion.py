"""Writes a SmolVLM as the two float32 GGUF files that llama.cpp reads: a decoder and a tower."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401  Teaches NumPy to read bfloat16.
import numpy as np
from jaxtyping import Float32
from safetensors import safe_open

from vagen_jax.errors import InputError

_Weights = dict[str, Float32[np.ndarray, "..."]]

# The checkpoint's names, and llama.cpp's. Each pair of braces is a layer's number.
_DECODER_NAMES = {
    "lm_head": "output",
    "model.text_model.embed_tokens": "token_embd",
    "model.text_model.norm": "output_norm",
    "model.text_model.layers.{}.input_layernorm": "blk.{}.attn_norm",
    "model.text_model.layers.{}.self_attn.q_proj": "blk.{}.attn_q",
    "model.text_model.layers.{}.self_attn.k_proj": "blk.{}.attn_k",
    "model.text_model.layers.{}.self_attn.v_proj": "blk.{}.attn_v",
    "model.text_model.layers.{}.self_attn.o_proj": "blk.{}.attn_output",
    "model.text_model.layers.{}.post_attention_layernorm": "blk.{}.ffn_norm",
    "model.text_model.layers.{}.mlp.gate_proj": "blk.{}.ffn_gate",
    "model.text_model.layers.{}.mlp.up_proj": "blk.{}.ffn_up",
    "model.text_model.layers.{}.mlp.down_proj": "blk.{}.ffn_down",
}
_TOWER_NAMES = {
    "model.connector.modality_projection.proj": "mm.model.fc",
    "model.vision_model.embeddings.patch_embedding": "v.patch_embd",
    "model.vision_model.embeddings.position_embedding": "v.position_embd",
    "model.vision_model.post_layernorm": "v.post_ln",
    "model.vision_model.encoder.layers.{}.layer_norm1": "v.blk.{}.ln1",
    "model.vision_model.encoder.layers.{}.self_attn.q_proj": "v.blk.{}.attn_q",
    "model.vision_model.encoder.layers.{}.self_attn.k_proj": "v.blk.{}.attn_k",
    "model.vision_model.encoder.layers.{}.self_attn.v_proj": "v.blk.{}.attn_v",
    "model.vision_model.encoder.layers.{}.self_attn.out_proj": "v.blk.{}.attn_out",
    "model.vision_model.encoder.layers.{}.layer_norm2": "v.blk.{}.ln2",
    "model.vision_model.encoder.layers.{}.mlp.fc1": "v.blk.{}.ffn_up",
    "model.vision_model.encoder.layers.{}.mlp.fc2": "v.blk.{}.ffn_down",
}


def write_decoder(folder: Path, config: Any, pieces: Sequence[str], file: Path) -> None:
    """Writes the language model in `folder`, with `pieces` as the text of its tokens."""
    text = config.text_config
    if text.model_type != "llama" or text.rope_parameters["rope_type"] != "default":
        raise InputError("the llama.cpp peer needs a --model with a Llama decoder and plain RoPE")
    weights = _read(folder, _DECODER_NAMES, text.num_hidden_layers)
    for name, weight in weights.items():
        if ".attn_q." in name or ".attn_k." in name:
            # transformers' RoPE pairs the two halves of a head, and llama.cpp's pairs neighbours.
            halves = weight.reshape(-1, 2, text.head_dim // 2, *weight.shape[1:])
            weights[name] = halves.swapaxes(1, 2).reshape(weight.shape)

    writer = gguf.GGUFWriter(file, "llama")
    writer.add_block_count(text.num_hidden_layers)
    writer.add_context_length(text.max_position_embeddings)
    writer.add_embedding_length(text.hidden_size)
    writer.add_feed_forward_length(text.intermediate_size)
    writer.add_head_count(text.num_attention_heads)
    writer.add_head_count_kv(text.num_key_value_heads)
    writer.add_key_length(text.head_dim)
    writer.add_value_length(text.head_dim)
    writer.add_layer_norm_rms_eps(text.rms_norm_eps)
    writer.add_rope_freq_base(text.rope_parameters["rope_theta"])

    # SentencePiece with nothing to merge reads a character as a token, and seeks out longer pieces.
    kinds = gguf.TokenType
    writer.add_tokenizer_model("llama")
    writer.add_token_list(pieces)
    writer.add_token_types([kinds.USER_DEFINED if piece[1:] else kinds.NORMAL for piece in pieces])
    writer.add_add_bos_token(False)
    writer.add_add_space_prefix(False)
    writer.add_eos_token_id(config.image_token_id)  # It is never sampled, so no reply stops early.
    _write(writer, weights)


def write_tower(folder: Path, config: Any, side: int, file: Path) -> None:
    """Writes the vision tower and projector in `folder`, for whole frames of `side` pixels."""
    vision = config.vision_config
    weights = _read(folder, _TOWER_NAMES, vision.num_hidden_layers)
    # llama.cpp takes pictures of one size, so it gets the positions that transformers picks for it.
    trained, patches = vision.image_size // vision.patch_size, side // vision.patch_size
    picked = np.arange(patches) * trained // patches
    positions = (picked[:, None] * trained + picked).ravel()
    weights["v.position_embd.weight"] = weights["v.position_embd.weight"][positions]
    processor = json.loads((folder / "preprocessor_config.json").read_text())

    writer = gguf.GGUFWriter(file, "clip")
    writer.add_clip_has_vision_encoder(True)
    writer.add_clip_projector_type("idefics3")
    writer.add_vision_image_size(side)  # With no larger size to scale to, it cuts no tiles.
    writer.add_vision_image_mean(processor.get("image_mean", [0.5] * 3))
    writer.add_vision_image_std(processor.get("image_std", [0.5] * 3))
    writer.add_vision_patch_size(vision.patch_size)
    writer.add_vision_block_count(vision.num_hidden_layers)
    writer.add_vision_embedding_length(vision.hidden_size)
    writer.add_vision_feed_forward_length(vision.intermediate_size)
    writer.add_vision_head_count(vision.num_attention_heads)
    writer.add_vision_attention_layernorm_eps(vision.layer_norm_eps)
    writer.add_vision_use_gelu(True)
    writer.add_vision_projector_scale_factor(config.scale_factor)
    writer.add_vision_projection_dim(config.text_config.hidden_size)
    _write(writer, weights)


def _read(folder: Path, names: dict[str, str], layers: int) -> _Weights:
    """Returns the weights and biases of the named modules, under llama.cpp's names."""
    modules = {old.format(n): new.format(n) for old, new in names.items() for n in range(layers)}
    weights = {}
    for file in folder.glob("*.safetensors"):
        with safe_open(file, "numpy") as tensors:
            for name in tensors.keys():  # noqa: SIM118  It is no dict.
                module, _, kind = name.rpartition(".")
                if module in modules:
                    weights[f"{modules[module]}.{kind}"] = tensors.get_tensor(name).astype("f4")
    return weights


def _write(writer: gguf.GGUFWriter, weights: _Weights) -> None:
    for name, weight in weights.items():
        writer.add_tensor(name, weight)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
