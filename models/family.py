"""What a model family adds to the shared decoder."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from flax import nnx

from vagen_jax.models.config import ModelConfig
from vagen_jax.models.layers.vision.tower import Tower

Json = Mapping[str, Any]
Renames = tuple[tuple[str, str], ...]
"""Patterns and their replacements, applied in order."""


@dataclass(frozen=True)
class Family:
    read_config: Callable[[Json, Json], ModelConfig]
    """Takes `config.json` and the image processor's settings."""
    to_modules: Renames
    """From our parameter names to those of transformers' modules."""
    to_published: Renames = ()
    """From those to the names in the publisher's files, where the two differ."""
    unused_tensors: tuple[str, ...] = ()
    """Patterns for those in the publisher's files that transformers leaves out too."""

    tower: Callable[[Any, ModelConfig, nnx.Rngs], Tower] | None = None
    image_settings: Callable[[Json, Json, int | None], dict[str, Any]] | None = None
    """The processor's settings as we use them, given a square frame's side, if one is asked for."""
    processor_settings: Callable[[Any], dict[str, Any]] = lambda vision: {}
    """What `processor_config.json` must say to agree with those."""
    around_image: tuple[tuple[str, ...], tuple[str, ...]] = ((), ())
    """Control tokens that the processor, and not the chat template, puts around an image."""
