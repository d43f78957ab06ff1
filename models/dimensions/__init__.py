"""The presets' models without their files: real dimensions, and nano's tokenizer."""

from importlib.resources import files

import yaml

from vagen_jax.models.nano import image_token_ids
from vagen_jax.models.nano.tokenizer import build_tokenizer
from vagen_jax.models.spec import ModelSpec


def shipped_spec(name: str) -> ModelSpec | None:
    known = yaml.safe_load((files(__package__) / "models.yaml").read_text(encoding="utf-8"))
    if name not in known:
        return None
    tokenizer = build_tokenizer()
    return ModelSpec(known[name] | image_token_ids(tokenizer), tokenizer, known["processor"])
