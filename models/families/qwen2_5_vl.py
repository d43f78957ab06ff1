"""Qwen2.5-VL, whose tower has windowed attention and 2-D RoPE."""

from dataclasses import dataclass
from typing import Any

import jax
from flax import nnx
from jaxtyping import Array, Bool, Float

from vagen_jax.models.config import ModelConfig
from vagen_jax.models.decoder_config import MAY_SLIDE, read_decoder, require, with_mrope
from vagen_jax.models.families.qwen_images import QwenVision, processor_for, shared_fields
from vagen_jax.models.family import Family, Json
from vagen_jax.models.layers.basic import linear, rms_norm
from vagen_jax.models.layers.stacks import run_layers
from vagen_jax.models.layers.vision.tower import (
    AnyShapeTower,
    Patches,
    PatchPlaces,
    RotaryBlock,
    patch_kernel,
    patch_rope,
)

# transformers' defaults, which some published files rely on.
_VISION_DEFAULTS = {
    "depth": 32,
    "hidden_size": 3584,
    "intermediate_size": 3420,
    "num_heads": 16,
    "patch_size": 14,
    "spatial_merge_size": 2,
    "temporal_patch_size": 2,
    "window_size": 112,
    "fullatt_block_indexes": [7, 15, 23, 31],
}


@dataclass(frozen=True)
class WindowedVision(QwenVision):
    """The sizes of Qwen2.5-VL's tower."""

    window_pixels: int
    full_attention_layers: tuple[int, ...]


def read_config(config: Json, image: Json) -> ModelConfig:
    """Reads `config.json`. Published files keep the text model's keys at the top level."""
    text = {"rms_norm_eps": 1e-5, "rope_theta": 1e6, **(config.get("text_config") or config)}
    vision = _VISION_DEFAULTS | config["vision_config"]
    require(vision, "hidden_act", "silu")
    tied = any(section.get("tie_word_embeddings") for section in (config, text))
    decoder = read_decoder("qwen2", {"max_window_layers": 80, **text}, tied, layer_types=MAY_SLIDE)
    return ModelConfig(
        family=config["model_type"],
        decoder=with_mrope(decoder, text, (16, 24, 24), interleaved=False),
        vision=WindowedVision(
            **shared_fields(vision, image),
            window_pixels=vision["window_size"],
            full_attention_layers=tuple(vision["fullatt_block_indexes"]),
        ),
        image_token_id=config.get("image_token_id", 151655),
    )


def image_settings(config: Json, image: Json, side: int | None) -> dict[str, Any]:
    return processor_for(_VISION_DEFAULTS | config["vision_config"], image, side)


class Merger(nnx.Module):
    """The projector: a norm over each patch, then an MLP over each token's patches."""

    def __init__(self, config: WindowedVision, outputs: int, dtype: str, rngs: nnx.Rngs) -> None:
        merged = config.merged_width
        self.ln_q = rms_norm(config.width, config.norm_epsilon, dtype=dtype, rngs=rngs)
        self.expand = linear(merged, merged, bias=True, dtype=dtype, rngs=rngs)
        self.project = linear(merged, outputs, bias=True, dtype=dtype, rngs=rngs)

    def __call__(self, x: Float[Array, "... feature"]) -> Float[Array, "... out"]:
        normed = self.ln_q(x.reshape(*x.shape[:-1], -1, self.ln_q.num_features)).reshape(x.shape)
        return self.project(jax.nn.gelu(self.expand(normed), approximate=False))


class VisionTower(AnyShapeTower):
    """A vision transformer in which most blocks attend only within windows."""

    def __init__(self, config: WindowedVision, model: ModelConfig, rngs: nnx.Rngs) -> None:
        self.config, self.model = config, model
        self.patch_embed = patch_kernel(config, config.temporal_patch)
        self.blocks = nnx.List(
            RotaryBlock(config, gated=True, bias=True, dtype=model.dtype, rngs=rngs)
            for _ in range(config.layers)
        )
        self.merger = Merger(config, model.decoder.width, model.dtype, rngs)

    def encode_at(self, x: Patches, places: PatchPlaces) -> list[Patches]:
        config, (coordinates, _, same_picture) = self.config, places
        rope = patch_rope(config, coordinates, config.rope_base)
        window = coordinates // (config.window_pixels // config.token_pixels * config.merge)
        same_window = (window[..., None, :] == window[..., None, :, :]).all(-1)
        is_full = [index in config.full_attention_layers for index in range(config.layers)]

        def call(block: RotaryBlock, x: Patches, full: Bool[Array, ""]) -> tuple[Patches, None]:
            if same_picture is not None:
                return block(x, rope, same_picture & (full | same_window)), None
            return block(x, rope, full | same_window[None] if window.any() else None), None

        x, _ = run_layers(call, list(self.blocks), x, is_full, self.model)
        return [x]


FAMILY = Family(
    read_config,
    to_modules=(
        (r"^decoder\.", "model.language_model."),
        (r"^visual\.", "model.visual."),
        (r"merger\.expand", "merger.mlp.0"),
        (r"merger\.project", "merger.mlp.2"),
        (r"patch_embed$", "patch_embed.proj.weight"),
    ),
    to_published=((r"^model\.visual\.", "visual."), (r"^model\.language_model\.", "model.")),
    tower=VisionTower,
    image_settings=image_settings,
)
