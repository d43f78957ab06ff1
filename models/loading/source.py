"""Opens a model by name, and loads its initial weights."""

import re
from dataclasses import replace

import jax
import numpy as np
from jax.sharding import Mesh

from vagen_jax.errors import InputError
from vagen_jax.models.config import ModelConfig, is_adapter_or_value_head
from vagen_jax.models.loading import hub
from vagen_jax.models.loading.dimensions import shipped_spec
from vagen_jax.models.loading.initialise import assemble, random_weight
from vagen_jax.models.loading.nano import nano_spec
from vagen_jax.models.loading.settings import NANO, RANDOM, ModelSettings
from vagen_jax.models.loading.spec import HubOrigin, ModelSpec
from vagen_jax.models.policy import Policy

_CARD = "README.md"
_PROMPT_ON_CARD = re.compile(r"(?ms)^Trained with vagen-jax .*?^(`{3,})text\n(.*?)\n\1$")


def open_model(settings: ModelSettings) -> ModelSpec:
    """Downloads the model if need be, and checks its files without loading its weights."""
    name = settings.name.removeprefix(RANDOM)
    if settings.revision is not None and not hub.is_on_hub(name):
        raise InputError(f"model.revision is for a model on the Hub, and '{name}' is not")
    if name == NANO:
        nano = nano_spec(settings.width, settings.layers, settings.vision_layers, settings.words)
        return nano.at_resolution(settings.image_pixels)
    if not settings.is_pretrained and (shipped := shipped_spec(name)):
        return shipped.at_resolution(settings.image_pixels)
    # The small files come first, so that a model we cannot use costs no large download.
    folder = hub.locate(name, settings.revision, hub.SMALL_FILES)
    model = ModelSpec.load(folder).at_resolution(settings.image_pixels)
    if not settings.is_pretrained:
        return model
    model = replace(model, trained_prompt=trained_prompt(settings))
    if hub.is_on_hub(name):
        origin = HubOrigin(name, revision=folder.name)
        folder = hub.locate(origin.name, origin.revision, hub.WEIGHTS)
        model = replace(model, origin=origin)
    return model.with_weights_in(folder)


def trained_prompt(settings: ModelSettings) -> str | None:
    """Reads the system prompt from the card of one of our exports. Other models give None."""
    if not settings.is_pretrained:
        return None
    try:
        card = hub.locate(settings.name, settings.revision, (_CARD,)) / _CARD
        found = _PROMPT_ON_CARD.search(card.read_text("utf-8", errors="replace"))
    except (InputError, OSError):  # A model needs no card, and an offline cache may lack it.
        return None
    return found[2] if found else None


def reads_images(settings: ModelSettings) -> bool:
    """Returns whether the model has a vision tower, without downloading its weights."""
    name = settings.name.removeprefix(RANDOM)
    return open_model(settings.model_copy(update={"name": RANDOM + name})).config.vision is not None


def initial_policy(model: ModelSpec, config: ModelConfig, mesh: Mesh, seed: int) -> Policy:
    """Returns a policy with the model's weights, or with random ones if it has none.

    Its adapters and value head are new, and leave a pretrained model's outputs as they were.
    """

    def supply(name: str, like: jax.ShapeDtypeStruct) -> np.ndarray:
        if model.weights is None or is_adapter_or_value_head(name):
            return random_weight(name, like, seed)
        return model.weights.read(name, like)

    return assemble(config, mesh, supply)
