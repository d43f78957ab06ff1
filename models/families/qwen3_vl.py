"""Qwen3-VL, with DeepStack: some of the tower's inner blocks feed the decoder as well."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from vagen_jax.errors import InputError
from vagen_jax.models.config import ModelConfig
from vagen_jax.models.decoder_config import read_decoder, require, with_mrope
from vagen_jax.models.families.qwen_images import QwenVision, processor_for, shared_fields
from vagen_jax.models.family import Family, Json
from vagen_jax.models.layers.basic import GeluMLP, layer_norm
from vagen_jax.models.layers.stacks import run_blocks
from vagen_jax.models.layers.vision.position_tables import (
    linear_between_corners,
)
from vagen_jax.models.layers.vision.tower import (
    AnyShapeTower,
    Patches,
    PatchPlaces,
    RotaryBlock,
    patch_kernel,
    patch_rope,
)


@dataclass(frozen=True)
class DeepStackVision(QwenVision):
    """The sizes of Qwen3-VL's tower."""

    table_side: int  # Of the learned position table.
    deepstack: tuple[int, ...]  # The blocks whose outputs reach the decoder's first layers.


def read_config(config: Json, image: Json) -> ModelConfig:
    text, vision = {"rope_theta": 5e5, **config["text_config"]}, config["vision_config"]
    decoder = read_decoder("qwen3", text, config.get("tie_word_embeddings", False))
    return ModelConfig(
        family=config["model_type"],
        decoder=with_mrope(decoder, text, (24, 20, 20), interleaved=True),
        vision=read_vision(vision, image, vision["deepstack_visual_indexes"]),
        image_token_id=config.get("image_token_id", 151655),
    )


def read_vision(vision: Json, image: Json, deepstack: Sequence[int]) -> DeepStackVision:
    """Reads `vision_config`, given the numbers of the blocks that feed DeepStack."""
    require(vision, "hidden_act", "gelu_pytorch_tanh")
    if list(deepstack) != sorted(set(deepstack) & set(range(vision["depth"]))):
        raise InputError(f"deepstack_visual_indexes={list(deepstack)} are not rising block numbers")
    return DeepStackVision(
        **shared_fields(vision, image),
        table_side=math.isqrt(vision["num_position_embeddings"]),
        deepstack=tuple(deepstack),
    )


class Merger(nnx.Module):
    """A projector that normalises `normed` features together: a patch's, or a whole token's."""

    def __init__(self, config: QwenVision, normed: int, model: ModelConfig, rngs: nnx.Rngs) -> None:
        merged, dtype = config.merged_width, model.dtype
        self.norm = layer_norm(normed, config.norm_epsilon, dtype=dtype, rngs=rngs)
        self.mlp = GeluMLP(merged, merged, model.decoder.width, tanh=False, dtype=dtype, rngs=rngs)

    def __call__(self, x: Float[Array, "... merged"]) -> Float[Array, "... width"]:
        normed = self.norm(x.reshape(*x.shape[:-1], -1, self.norm.num_features))
        return self.mlp(normed.reshape(x.shape))


class VisionTower(AnyShapeTower):
    """A vision transformer with learned and rotary positions, and a projector for each level."""

    def __init__(self, config: DeepStackVision, model: ModelConfig, rngs: nnx.Rngs) -> None:
        self.config, self.model = config, model
        self.patch_embed = patch_kernel(config, config.temporal_patch)
        self.patch_bias = nnx.Param(jnp.zeros(config.width))
        self.position_table = nnx.Param(jnp.zeros((config.table_side**2, config.width)))
        self.blocks = nnx.List(
            RotaryBlock(config, gated=False, bias=True, dtype=model.dtype, rngs=rngs)
            for _ in range(config.layers)
        )
        self.merger = Merger(config, config.width, model, rngs)
        self.deepstack_merger = nnx.List(
            Merger(config, config.merged_width, model, rngs) for _ in config.deepstack
        )

    def encode_at(self, x: Patches, places: PatchPlaces) -> list[Patches]:
        config, blocks = self.config, list(self.blocks)
        rope = patch_rope(config, places.coordinates, config.rope_base)
        positions = places.positions(self.position_table[...], linear_between_corners)
        x += (self.patch_bias[...] + positions).astype(x.dtype)
        inner = []
        for start, end in pairwise(sorted({0, *(n + 1 for n in config.deepstack), len(blocks)})):
            x = run_blocks(blocks[start:end], x, self.model, rope, places.same_picture)
            if end - 1 in config.deepstack:
                inner.append(x)
        return [x, *inner]

    def project(self, features: Float[Array, "... feature"]) -> Float[Array, "... level*width"]:
        mergers: list[Callable[[Array], Array]] = [self.merger, *self.deepstack_merger]
        levels = zip(mergers, jnp.split(features, len(mergers), axis=-1), strict=True)
        return jnp.concatenate([merger(level) for merger, level in levels], axis=-1)


FAMILY = Family(
    read_config,
    to_modules=(
        (r"^decoder\.", "model.language_model."),
        (r"^visual\.", "model.visual."),
        (r"deepstack_merger", "deepstack_merger_list"),
        (r"(\.mlp)?\.(fc\d)", r"\1.linear_\2"),
        (r"(merger(_list\.\d+)?)\.mlp", r"\1"),
        (r"patch_embed$", "patch_embed.proj.weight"),
        (r"patch_bias$", "patch_embed.proj.bias"),
        (r"position_table$", "pos_embed.weight"),
    ),
    tower=VisionTower,
    image_settings=lambda config, image, side: processor_for(config["vision_config"], image, side),
)
