"""The models of a plan: their real tokenizers where those can be had, and never their weights."""

from typing import Any

from vagen_jax.config.schema import Config
from vagen_jax.errors import InputError
from vagen_jax.models import hub
from vagen_jax.models.dimensions import shipped_spec
from vagen_jax.models.settings import NANO, RANDOM
from vagen_jax.progress import say


def without_weights(config: Config) -> Config:
    """Returns the config with random weights for the policy and the judge."""
    # A judge behind an API takes no device, and a plan needs no key.
    judge: dict[str, Any] = {"kind": "exact"} if config.judge.kind == "api" else {}
    if config.judge.kind == "mesh":
        judge = {"model": _random(str(config.judge.model), config.judge.revision), "revision": None}
    model = {"name": _random(config.model.name, config.model.revision), "revision": None}
    return config.changed(model=model, judge=judge)


def _random(name: str, revision: str | None) -> str:
    if name == NANO or (name.startswith(RANDOM) and revision is None):
        return name
    name = name.removeprefix(RANDOM)
    try:
        return RANDOM + str(hub.locate(name, revision, hub.SMALL_FILES))
    except InputError:
        if shipped_spec(name) is None:
            raise
    say(f"{name}'s files are out of reach, so a tokenizer stands in and prompts differ in length")
    return RANDOM + name
