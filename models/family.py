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
    """What a model architecture needs beyond the shared decoder: config reader, names and tower.

    Put an instance in `families.FAMILIES`, under the `model_type` of its `config.json`. A text
    model needs only the first two fields. A vision model also needs `tower` and `image_settings`.

    Example:
        FAMILIES["mistral"] = Family(read_config, to_modules=(("^decoder", "model"),))
    """

    read_config: Callable[[Json, Json], ModelConfig]
    """Makes the model's config from `config.json` and the image processor's settings."""
    to_modules: Renames
    """Renames our parameters to the names of transformers' modules."""
    to_published: Renames = ()
    """Renames those modules to the names in the publisher's files, where the two differ."""
    to_resaved: Renames = ()
    """Renames the publisher's names to any that transformers saves them under again."""
    unused_tensors: tuple[str, ...] = ()
    """Patterns for tensors in the publisher's files that transformers leaves out too."""
    unused_tokens: tuple[str, ...] = ()
    """Control tokens that the tokenizer has, and the embedding may not."""
    stacks_experts: bool = False
    """Whether the publisher's files hold a layer's experts in two tensors, and not one by one."""

    tower: Callable[[Any, ModelConfig, nnx.Rngs], Tower] | None = None
    """Makes the vision tower from the family's `VisionConfig`."""
    image_settings: Callable[[Json, Json, int | None], dict[str, Any]] | None = None
    """Completes the image processor's settings, given a square frame's side if one is asked for."""
    processor_settings: Callable[[Any], dict[str, Any]] = lambda vision: {}
    """Returns what `processor_config.json` must say to agree with the `VisionConfig`."""
    around_image: tuple[tuple[str, ...], tuple[str, ...]] = ((), ())
    """What the processor, and not the chat template, puts around an image."""
    image_in_template: str | None = None
    """What the chat template writes for an image, if that is not the image token."""
