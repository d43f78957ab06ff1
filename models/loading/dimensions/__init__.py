"""The presets' models without their files: real dimensions, and nano's tokenizer."""

from importlib.resources import files
from typing import Any

import yaml

from vagen_jax.models.loading.nano import image_token_ids
from vagen_jax.models.loading.nano.tokenizer import build_tokenizer
from vagen_jax.models.loading.spec import ModelSpec

_PROCESSOR = {"processor_class": "Qwen2_5_VLProcessor", "min_pixels": 3136, "max_pixels": 12845056}


def shipped_dimensions(name: str) -> dict[str, Any] | None:
    """Returns the part of a model's `config.json` that sizes it, if the model is one of these."""
    known = yaml.safe_load((files(__package__) / "models.yaml").read_text(encoding="utf-8"))
    return known.get(name)


def shipped_spec(name: str) -> ModelSpec | None:
    """Returns a description with the model's real sizes, or None if they are not shipped."""
    if (dimensions := shipped_dimensions(name)) is None:
        return None
    tokenizer = build_tokenizer()
    return ModelSpec(dimensions | image_token_ids(tokenizer), tokenizer, dict(_PROCESSOR))
