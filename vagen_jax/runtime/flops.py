"""Counts a step's useful FLOPs: without padding, and without layers that are run again."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from vagen_jax.config.schema import Config
from vagen_jax.models.config import ModelConfig
from vagen_jax.models.layers.int8 import SCALE
from vagen_jax.models.parameters import named_leaves
from vagen_jax.models.policy import abstract_policy


class Work(NamedTuple):
    """The totals of a batch that its FLOPs depend on."""

    tokens: float
    attended: float  # Pairs of a token and one that it sees.
    generated: float
    frames: float
    frame_tokens: int

    @classmethod
    def of(
        cls,
        prefix: int,
        lengths: Int[np.ndarray, " row"],
        generated: int,
        frames: int,
        frame_tokens: int,
    ) -> "Work":
        """Counts the work of conversations that have these lengths after a shared prefix."""
        attended = prefix**2 / 2 + (lengths * (prefix + (lengths + 1) / 2)).sum()
        return cls(float(prefix + lengths.sum()), float(attended), generated, frames, frame_tokens)

    @classmethod
    def total(cls, parts: Sequence["Work"]) -> "Work":
        return cls(*map(sum, zip(*parts, strict=True)))._replace(frame_tokens=parts[0].frame_tokens)


class Forward(NamedTuple):
    """The FLOPs of one forward pass."""

    decoder: float
    head: float
    tower: float


@lru_cache(maxsize=64)
def matrix_values(model: ModelConfig, prefix: str) -> int:
    """Counts the entries of the weight matrices whose names begin with `prefix`."""
    arrays = named_leaves(abstract_policy(model))
    return sum(
        a.size
        for name, a in arrays.items()
        if name.startswith(prefix) and a.ndim > 1 and not name.endswith(SCALE)
    )


def active_values(model: ModelConfig) -> int:
    """Counts the entries of the decoder's layers' matrices that one token is multiplied by."""
    idle, text = 0, model.decoder
    if (experts := text.experts) is not None:
        idle = (
            len(experts.layers) * (experts.count - experts.active) * 3 * text.width * experts.width
        )
    return matrix_values(model, "decoder.layers") - idle


def forward(model: ModelConfig, work: Work) -> Forward:
    """Counts the FLOPs of one forward pass over a batch."""
    text, vision, tower = model.decoder, model.vision, 0.0
    attention = 4 * text.attention_layers * text.heads * text.head_size * work.attended
    # A recurrent state is recalled from, written to and read, once for each token.
    attention += 6 * text.state_values * work.tokens
    if vision is not None:
        patches, blocks = work.frame_tokens * vision.merge**2, matrix_values(model, "visual.blocks")
        others = (matrix_values(model, "visual.") - blocks) * work.frame_tokens
        tower = work.frames * (2 * blocks * patches + 2 * others)
    return Forward(
        2 * active_values(model) * work.tokens + attention,
        2 * text.vocab_size * text.width * work.generated,
        tower,
    )


def update_flops(model: ModelConfig, work: Work, is_critic: bool = False) -> float:
    """Counts one model's update. A backward pass costs two forward ones, or one if frozen."""
    decoder, head, tower = forward(model, work)
    passes = 2 if model.lora else 3
    return passes * (decoder + head * (not is_critic)) + 3 * tower * (not model.frozen_tower)


def step_flops(config: Config, model: ModelConfig, work: Work) -> dict[str, float]:
    """Counts a step's FLOPs by phase."""
    decoder, head, tower = forward(model, work)
    seen_again, has_critic = tower * (not model.frozen_tower), config.model.critic == "separate"
    scorers = config.recomputes_logprobs + (config.algorithm.kl_coef > 0)
    update = update_flops(model, work) + has_critic * update_flops(model, work, is_critic=True)
    return {
        "rollout": decoder + head + tower,
        "baselines": (scorers + has_critic) * (decoder + seen_again) + scorers * head,
        "update": config.train.epochs * update,
    }
