"""The few shapes of a packed row that the learner is compiled for."""

import math
from typing import NamedTuple

from vagen_jax.models.config import ModelConfig
from vagen_jax.training.learner.data import Bounds

# Wider rows take more memory and are no faster, and cuDNN's mask grows with their square.
_ENOUGH_SLOTS = 4096
_VECTOR = 16
_SLACK = 1.05  # First turns, and turns that share tokens, are shorter than others.


class Shape(NamedTuple):
    """What one row has room for."""

    slots: int
    scored: int
    frames: int
    at_once: bool  # Its frames are encoded together, padding and all, and not in chunks.


def row_shapes(
    bounds: Bounds, model: ModelConfig, frame_tokens: int, together: int, in_all: int, count: int
) -> tuple[Shape, ...]:
    """Returns up to `count` shapes, evenly spaced. The last holds any one conversation.

    Args:
        together: The episodes that a device has memory for, each with a whole system prompt.
        in_all: The episodes that a device takes of the whole minibatch.
    """
    prefix, slots, longest, scored_per_slot, frames_per_slot, pictures = bounds
    enough = max(_ENOUGH_SLOTS, 2 * longest)
    widest = min(together * (prefix + slots), prefix + in_all * slots, enough)

    def shape(place: int) -> Shape:
        width = _VECTOR * math.ceil((prefix + (widest - prefix) * place / count) / _VECTOR)
        dense = min(_SLACK * width, in_all * slots)
        scored = min(math.ceil(scored_per_slot * dense), width)
        frames = max(width // frame_tokens, 1) if frame_tokens else 0
        if pictures is not None:  # Their packs may be only half full.
            frames = min(math.ceil(2 * width / frame_tokens), in_all * pictures)
        if frames_per_slot is None or not encodes_at_once(model):
            return Shape(width, scored, frames, at_once=False)
        return Shape(width, scored, min(frames, math.ceil(frames_per_slot * dense)), at_once=True)

    return tuple(sorted(set(map(shape, range(1, count + 1)))))


def encodes_at_once(model: ModelConfig) -> bool:
    """Tells whether a row's frames are better encoded together, padding and all, than in chunks.

    Chunks skip the padding, but a backward pass computes them again, as only remat would anyway.
    """
    return not (model.frozen_tower or model.remat or model.light_remat)
