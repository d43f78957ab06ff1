"""Reads a decoder's part of `config.json`, as published or as transformers 5 saves it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Float

from vagen_jax.errors import InputError
from vagen_jax.models.config import DecoderConfig, WindowConfig

# transformers' defaults, which published files rely on.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "llama": {
        "hidden_size": 4096,
        "intermediate_size": 11008,
        "num_hidden_layers": 32,
        "num_attention_heads": 32,
        "vocab_size": 32000,
        "max_position_embeddings": 2048,
    },
    "qwen2": {},
    "qwen3": {"head_dim": 128},
}
_SHARED_DEFAULTS: dict[str, Any] = {
    "rms_norm_eps": 1e-6,
    "rope_theta": 10_000.0,
    "hidden_act": "silu",
    "max_position_embeddings": 32_768,
    "sliding_window": 4096,
    "max_window_layers": 28,
}
FULL_ATTENTION, SLIDING_ATTENTION = MAY_SLIDE = "full_attention", "sliding_attention"


def read_decoder(
    kind: str,
    text: Mapping[str, Any],
    tied_head: bool,
    may_turn_partly: bool = False,
    layer_types: Sequence[str] = (FULL_ATTENTION,),
) -> DecoderConfig:
    """Reads the config of a "llama", "qwen2" or "qwen3" decoder, with 1-D RoPE.

    Raises an `InputError` for a setting that the decoder does not compute. That includes a layer
    type outside `layer_types`, and a `partial_rotary_factor` unless `may_turn_partly` is set.
    """
    if kind not in _DEFAULTS:
        raise unsupported("its text model", kind, _DEFAULTS)
    has_window = text.get("use_sliding_window") and text.get("sliding_window", True) is not None
    text = _SHARED_DEFAULTS | _DEFAULTS[kind] | {k: v for k, v in text.items() if v is not None}
    require(text, "hidden_act", "silu")
    sliding = _sliding_layers(text, bool(has_window), layer_types[: 1 if kind == "llama" else None])
    heads, attention_bias = text["num_attention_heads"], text.get("attention_bias", False)
    head_size = text.get("head_dim", text["hidden_size"] // heads)
    rope, length = rope_parameters(text), text["max_position_embeddings"]
    # As in transformers, the outer key wins.
    original = "original_max_position_embeddings"
    rope[original] = text.get(original, rope.get(original, length))
    if not may_turn_partly:
        require(rope, "partial_rotary_factor", 1.0)
    pairs = int(head_size * rope.get("partial_rotary_factor", 1.0)) // 2
    if not 0 < 2 * pairs <= head_size:
        raise InputError(f"RoPE would turn {2 * pairs} of a head's {head_size} channels")
    frequencies = tuple(_frequencies(rope, pairs).tolist())
    return DecoderConfig(
        vocab_size=text["vocab_size"],
        width=text["hidden_size"],
        mlp_width=text["intermediate_size"],
        layers=text["num_hidden_layers"],
        heads=heads,
        kv_heads=text.get("num_key_value_heads", heads),
        head_size=head_size,
        norm_epsilon=text["rms_norm_eps"],
        rope_frequencies=frequencies,
        rope_axes=(0,) * pairs,
        tied_head=tied_head,
        qkv_bias=kind == "qwen2" or attention_bias,
        output_bias=kind != "qwen2" and attention_bias,
        mlp_bias=kind == "llama" and text.get("mlp_bias", False),
        qk_norm=kind == "qwen3",
        window=WindowConfig(sliding, text["sliding_window"], frequencies) if sliding else None,
        max_positions=int(length) if rope_type(rope) == "dynamic" else None,
    )


def with_axes_in_bands(decoder: DecoderConfig, bands: Sequence[int]) -> DecoderConfig:
    """Gives time, rows and columns each a run of RoPE's frequencies, as in Qwen2.5-VL's M-RoPE."""
    axes = tuple(axis % 3 for axis, count in enumerate(bands) for _ in range(count))
    if len(axes) != len(decoder.rope_axes):
        raise InputError(
            f"mrope_section={list(bands)} does not add up to {len(decoder.rope_axes)} frequencies"
        )
    return replace(decoder, rope_axes=axes)


def with_axes_in_turn(decoder: DecoderConfig, shares: Sequence[int]) -> DecoderConfig:
    """Interleaves the three axes over RoPE's frequencies, until rows and columns have a share."""
    axes = (n % 3 if n // 3 < shares[n % 3] else 0 for n in range(len(decoder.rope_axes)))
    return replace(decoder, rope_axes=tuple(axes))


def unsupported(what: str, kind: object, supported: Iterable[str]) -> InputError:
    """Returns the error for an unsupported `kind` of something, listing the supported ones."""
    has_experts = "moe" in str(kind) or kind in ("gpt_oss", "mixtral")
    cause = "a kind of mixture of experts that is " * has_experts
    return InputError(f"{what} {kind!r} is {cause}not supported; these are: {', '.join(supported)}")


def rope_parameters(section: Mapping[str, Any]) -> dict[str, Any]:
    """Returns RoPE's settings, which transformers before version 5 kept in two places."""
    outer = {key: section[key] for key in ("rope_theta", "partial_rotary_factor") if key in section}
    rope = outer | (section.get("rope_scaling") or section.get("rope_parameters") or {})
    for key in (key for key, value in rope.items() if isinstance(value, dict)):
        raise InputError(f"rope_parameters for each layer type, such as {key}, are not supported")
    for key in ("rope_theta", "factor"):
        if rope.get(key) is not None and not 0 < rope[key] < np.inf:
            raise InputError(f"RoPE's {key} should be a positive number, not {rope[key]}")
    return rope


def rope_type(rope: Mapping[str, Any]) -> str:
    return str(rope.get("rope_type", rope.get("type", "default")))


def with_mrope(
    decoder: DecoderConfig, text: Mapping[str, Any], default: Sequence[int], interleaved: bool
) -> DecoderConfig:
    """Shares RoPE's frequencies among time, rows and columns by the file's `mrope_section`.

    The family decides whether those are interleaved. Servers go by the file, so it must agree.
    """
    rope = rope_parameters(text)
    require(rope, "mrope_interleaved", interleaved)
    with_axes = with_axes_in_turn if interleaved else with_axes_in_bands
    return with_axes(decoder, rope.get("mrope_section", default))


def require(section: Mapping[str, Any], key: str, supported: object) -> None:
    """Raises an `InputError` if `section` sets `key` to anything but the `supported` value."""
    if section.get(key, supported) != supported:
        raise InputError(f"{key}={section[key]!r} is not supported, only {supported!r}")


def _sliding_layers(
    text: Mapping[str, Any], has_window: bool, layer_types: Sequence[str]
) -> tuple[int, ...]:
    """Returns the layers that have a sliding window, and refuses any other kind of attention."""
    require(text, "is_causal", True)
    require(text, "per_layer_config", {})
    count = text["num_hidden_layers"]
    usual = [MAY_SLIDE[has_window and n >= text["max_window_layers"]] for n in range(count)]
    kinds = text.get("layer_types") or usual
    for kind in kinds:
        if kind not in (FULL_ATTENTION, *layer_types):
            raise unsupported("in layer_types,", kind, layer_types)
    sliding = tuple(n for n, kind in enumerate(kinds[:count]) if kind == SLIDING_ATTENTION)
    if sliding and not (has_window and text["sliding_window"] > 0):
        raise InputError("sliding_attention needs use_sliding_window, and a sliding_window above 0")
    return sliding


def _frequencies(rope: Mapping[str, Any], count: int) -> Float[np.ndarray, " half"]:
    """Returns RoPE's inverse frequencies, after any scaling."""
    plain = float(rope["rope_theta"]) ** -(np.arange(count) / count)
    kind = rope_type(rope)
    if kind in ("default", "mrope", "dynamic"):  # The last is plain up to `max_positions`.
        return plain
    if kind == "linear":
        return plain / rope["factor"]
    if kind == "llama3":
        # Waves too long for the original context are slowed, short ones kept, the rest blended.
        turns = plain * rope["original_max_position_embeddings"] / (2 * np.pi)
        bounds = rope["low_freq_factor"], rope["high_freq_factor"]
        return plain * np.interp(turns, bounds, (1 / rope["factor"], 1.0))
    raise InputError(f"RoPE scaling of type {kind!r} is not supported")
