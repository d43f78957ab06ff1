"""Gemma 3: most layers have a sliding window, and a picture's tokens all see each other."""

import math
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float
from PIL.Image import Resampling

from vagen_jax.errors import InputError
from vagen_jax.models.config import DecoderConfig, ModelConfig
from vagen_jax.models.decoder_config import (
    FULL_ATTENTION,
    MAY_SLIDE,
    SLIDING_ATTENTION,
    read_decoder,
    require,
)
from vagen_jax.models.family import Family, Json
from vagen_jax.models.layers.basic import OnePlusNorm
from vagen_jax.models.layers.products import product
from vagen_jax.models.layers.vision import siglip
from vagen_jax.models.layers.vision.pixels import require_processor

# transformers' defaults, which published files rely on.
_TEXT_DEFAULTS: dict[str, Any] = {
    "vocab_size": 262_208,
    "hidden_size": 2304,
    "intermediate_size": 9216,
    "num_hidden_layers": 26,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "max_position_embeddings": 131_072,
    "query_pre_attn_scalar": 256,
    "sliding_window_pattern": 6,
    "rope_theta": 1e6,
    "rope_local_base_freq": 1e4,
}
_VISION_DEFAULTS = {
    "hidden_size": 768,
    "intermediate_size": 3072,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "image_size": 224,
    "patch_size": 16,
    "layer_norm_eps": 1e-6,
}
_PROCESSOR_DEFAULTS = {
    "image_processor_type": "Gemma3ImageProcessor",
    "resample": int(Resampling.BILINEAR),
    "image_mean": [0.5] * 3,
    "image_std": [0.5] * 3,
    "size": {"height": 224, "width": 224},
}
_NORMS = (
    (r"post_attention_layernorm", "pre_feedforward_layernorm"),
    (r"post_self_attn_layernorm", "post_attention_layernorm"),
    (r"post_mlp_layernorm", "post_feedforward_layernorm"),
)


def _read_decoder(given: Json, tied: bool) -> DecoderConfig:
    text = _TEXT_DEFAULTS | {key: value for key, value in given.items() if value is not None}
    require(text, "hidden_activation", "gelu_pytorch_tanh")
    require(text, "use_bidirectional_attention", False)
    for key in ("attn_logit_softcapping", "final_logit_softcapping"):
        require(text, key, None)
    every, numbers = text["sliding_window_pattern"], range(1, text["num_hidden_layers"] + 1)
    text.setdefault(
        "layer_types", [SLIDING_ATTENTION if n % every else FULL_ATTENTION for n in numbers]
    )
    by_type, scaling = text.get("rope_parameters", {}), text.pop("rope_scaling", {})

    def with_rope(kind: str, theta: float, more: Json) -> DecoderConfig:
        rope = {"rope_theta": theta, **(by_type.get(kind) or {}), **more}
        own = {"rope_parameters": rope, "use_sliding_window": True, "hidden_act": "silu"}
        return read_decoder("qwen3", text | own, tied, layer_types=MAY_SLIDE)

    decoder = with_rope(FULL_ATTENTION, text["rope_theta"], scaling)
    local = with_rope(SLIDING_ATTENTION, text["rope_local_base_freq"], {})
    return replace(
        decoder,
        window=local.window,
        max_positions=decoder.max_positions or local.max_positions,
        norms_add_one=True,
        normed_outputs=True,
        gelu=True,
        embedding_scale=math.sqrt(decoder.width),
        query_scale=math.sqrt(decoder.head_size / text["query_pre_attn_scalar"]),
    )


def _read_text_config(config: Json, image: Json) -> ModelConfig:
    return ModelConfig(
        config["model_type"], _read_decoder(config, config.get("tie_word_embeddings", True))
    )


def _read_config(config: Json, image: Json) -> ModelConfig:
    vision = _VISION_DEFAULTS | config["vision_config"]
    require(vision, "vision_use_head", False)
    fields, tokens = siglip.read_fields(vision, image), config.get("mm_tokens_per_image", 256)
    merge = fields["table_side"] // math.isqrt(tokens)
    if tokens * merge**2 != fields["table_side"] ** 2:
        raise InputError(f"mm_tokens_per_image={tokens} does not divide the tower's patches evenly")
    decoder = _read_decoder(config["text_config"], config.get("tie_word_embeddings", True))
    return ModelConfig(
        family=config["model_type"],
        decoder=replace(decoder, sees_whole_pictures=True),
        vision=siglip.SiglipVision(**fields, merge=merge),
        image_token_id=config.get("image_token_index", config.get("image_token_id", 262_144)),
    )


def _image_settings(config: Json, image: Json, side: int | None) -> dict[str, Any]:
    """Returns the processor's settings, with its further crops of a wide picture turned off."""
    require_processor(image, "Gemma3")
    require(image, "do_resize", True)
    own = (_VISION_DEFAULTS | config["vision_config"])["image_size"]
    if side not in (None, own):
        raise InputError(f"Gemma 3's tower takes only {own} pixels; leave model.image_pixels unset")
    settings: dict[str, Any] = _PROCESSOR_DEFAULTS | dict(image) | {"do_pan_and_scan": None}
    require(settings, "size", {"height": own, "width": own})
    return settings


class Projector(nnx.Module):
    """Averages a token's patches, and then normalises and projects them."""

    def __init__(self, config: siglip.SiglipVision, model: ModelConfig, rngs: nnx.Rngs) -> None:
        self.norm = OnePlusNorm(config.width, config.norm_epsilon, dtype=model.dtype, rngs=rngs)
        self.matrix = nnx.Param(jnp.zeros((config.width, model.decoder.width)))

    def __call__(self, x: Float[Array, "... merged"]) -> Float[Array, "... width"]:
        matrix = self.matrix[...]
        pooled = self.norm(x.reshape(*x.shape[:-1], -1, len(matrix)).mean(-2))
        return product(pooled, matrix.astype(pooled.dtype))


class VisionTower(siglip.SiglipTower):
    """SigLIP at one resolution, with Gemma's projector."""

    def __init__(self, config: siglip.SiglipVision, model: ModelConfig, rngs: nnx.Rngs) -> None:
        super().__init__(config, model, rngs)
        self.merger = Projector(config, model, rngs)


FAMILY = Family(
    _read_config,
    to_modules=(
        *_NORMS,
        (r"^decoder\.", "model.language_model."),
        (r"^visual\.merger\.matrix", "model.multi_modal_projector.mm_input_projection_weight"),
        (r"^visual\.merger\.norm", "model.multi_modal_projector.mm_soft_emb_norm"),
        *siglip.TO_MODULES,
        (r"^visual\.", "model.vision_tower."),
    ),
    to_published=(
        (r"^model\.language_model", "language_model.model"),
        (r"^lm_head", "language_model.lm_head"),
        (r"^model\.vision_tower", "vision_tower.vision_model"),
        (r"^model\.", ""),
    ),
    to_resaved=((r"\.vision_model", ""),),
    tower=VisionTower,
    image_settings=_image_settings,
    processor_settings=lambda vision: {"image_seq_length": math.prod(vision.token_grid(1, 1))},
    around_image=(("\n\n", "<start_of_image>"), ("<end_of_image>", "\n\n")),
    image_in_template="<start_of_image>",
)
TEXT_FAMILY = Family(
    _read_text_config,
    to_modules=(*_NORMS, (r"^decoder\.", "model.")),
    unused_tokens=("<image_soft_token>",),
)
