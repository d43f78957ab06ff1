"""Counts a step's useful FLOPs: without padding, and without layers that are run again."""

from functools import lru_cache
from typing import NamedTuple

from vagen_jax.config.schema import Config
from vagen_jax.models.config import ModelConfig
from vagen_jax.models.parameters import named_leaves
from vagen_jax.models.policy import abstract_policy


class Work(NamedTuple):
    """The totals of a batch that its FLOPs depend on."""

    tokens: float
    attended: float  # Pairs of a token and one that it sees.
    generated: float
    frames: float
    frame_tokens: int


class Forward(NamedTuple):
    """The FLOPs of one forward pass."""

    decoder: float
    head: float
    tower: float


@lru_cache(maxsize=64)
def matrix_values(model: ModelConfig, prefix: str) -> int:
    """Counts the entries of the weight matrices whose names begin with `prefix`."""
    arrays = named_leaves(abstract_policy(model))
    return sum(a.size for name, a in arrays.items() if name.startswith(prefix) and a.ndim > 1)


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
        2 * matrix_values(model, "decoder.layers") * work.tokens + attention,
        2 * text.vocab_size * text.width * work.generated,
        tower,
    )


def step_flops(config: Config, model: ModelConfig, work: Work) -> dict[str, float]:
    """Counts FLOPs by phase. A backward pass costs two forward ones, or one for frozen weights."""
    decoder, head, tower = forward(model, work)
    seen_again = tower * (not model.frozen_tower)
    has_critic, backward = config.model.critic == "separate", 1 if model.lora else 2
    scorers = config.recomputes_logprobs + (config.algorithm.kl_coef > 0)
    body = decoder * (1 + backward) + seen_again * 3
    return {
        "rollout": decoder + head + tower,
        "baselines": (scorers + has_critic) * (decoder + seen_again) + scorers * head,
        "update": config.train.epochs * (body * (1 + has_critic) + head * (1 + backward)),
    }
