"""Reads a decoder's part of `config.json`, as published or as transformers 5 saves it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Float

from vagen_jax.errors import InputError
from vagen_jax.models.config import DecoderConfig

# transformers' defaults, which published files rely on.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "llama": {
        "hidden_size": 4096,
        "intermediate_size": 11008,
        "num_hidden_layers": 32,
        "num_attention_heads": 32,
        "vocab_size": 32000,
    },
    "qwen2": {},
    "qwen3": {"head_dim": 128},
}
_SHARED_DEFAULTS: dict[str, Any] = {
    "rms_norm_eps": 1e-6,
    "rope_theta": 10_000.0,
    "hidden_act": "silu",
}


def read_decoder(kind: str, text: Mapping[str, Any], tied_head: bool) -> DecoderConfig:
    """A decoder of `kind`, whose every frequency follows time."""
    if kind not in _DEFAULTS:
        raise InputError(f"its text model is a {kind!r}, which is not supported")
    text = _SHARED_DEFAULTS | _DEFAULTS[kind] | {k: v for k, v in text.items() if v is not None}
    require(text, "hidden_act", "silu")
    if (
        text.get("use_sliding_window")
        and text.get("max_window_layers", 0) < text["num_hidden_layers"]
    ):
        raise InputError("sliding-window attention in the decoder is not supported")
    heads, attention_bias = text["num_attention_heads"], text.get("attention_bias", False)
    head_size = text.get("head_dim", text["hidden_size"] // heads)
    return DecoderConfig(
        vocab_size=text["vocab_size"],
        width=text["hidden_size"],
        mlp_width=text["intermediate_size"],
        layers=text["num_hidden_layers"],
        heads=heads,
        kv_heads=text.get("num_key_value_heads", heads),
        head_size=head_size,
        norm_epsilon=text["rms_norm_eps"],
        rope_frequencies=tuple(_frequencies(rope_parameters(text), head_size // 2).tolist()),
        rope_axes=(0,) * (head_size // 2),
        tied_head=tied_head,
        qkv_bias=kind == "qwen2" or attention_bias,
        output_bias=kind != "qwen2" and attention_bias,
        mlp_bias=kind == "llama" and text.get("mlp_bias", False),
        qk_norm=kind == "qwen3",
    )


def rope_parameters(section: Mapping[str, Any]) -> dict[str, Any]:
    """transformers 5 keeps these together, and earlier versions in two places."""
    outer = {key: section[key] for key in ("rope_theta", "partial_rotary_factor") if key in section}
    return outer | (section.get("rope_scaling") or section.get("rope_parameters") or {})


def require(section: Mapping[str, Any], key: str, supported: object) -> None:
    """Refuse a setting that we would otherwise compute wrongly without a word."""
    if section.get(key, supported) != supported:
        raise InputError(f"{key}={section[key]!r} is not supported, only {supported!r}")


def _frequencies(rope: Mapping[str, Any], count: int) -> Float[np.ndarray, " half"]:
    require(rope, "partial_rotary_factor", 1.0)
    plain = float(rope["rope_theta"]) ** -(np.arange(count) / count)
    kind = rope.get("rope_type", rope.get("type", "default"))
    if kind in ("default", "mrope"):
        return plain
    if kind == "linear":
        return plain / rope["factor"]
    if kind == "llama3":
        # Waves too long for the original context are slowed, short ones kept, the rest blended.
        turns = plain * rope["original_max_position_embeddings"] / (2 * np.pi)
        bounds = rope["low_freq_factor"], rope["high_freq_factor"]
        return plain * np.interp(turns, bounds, (1 / rope["factor"], 1.0))
    raise InputError(f"RoPE scaling of type {kind!r} is not supported")
