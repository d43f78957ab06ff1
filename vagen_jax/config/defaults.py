"""Replaces a default that the chosen model or estimator could not start with.

Only a default gives way. A key that the user set stays, and is refused if it cannot work.
"""

from collections.abc import Mapping
from typing import Any

from vagen_jax.config.methods import WITH_GROUPS
from vagen_jax.config.schema import Config
from vagen_jax.errors import InputError
from vagen_jax.models.loading import hub
from vagen_jax.models.loading.dimensions import shipped_dimensions
from vagen_jax.models.loading.settings import NANO, RANDOM, ModelSettings
from vagen_jax.models.loading.spec import ModelSpec
from vagen_jax.rollout.formats import DESCRIPTIONS, format_named
from vagen_jax.rollout.text.reserved import THINK_TAGS, reserved_tags, tags_to_write

# Nano has never seen EnvRL's tasks. At the paper's 0.2 their gradient is 25 times the policy's.
_ENVRL_FOR_NANO = {
    "envrl.state_prediction_coef": 0.01,
    "envrl.inverse_dynamics_coef": 0.01,
    "envrl.history": 0,
}


def envrl_defaults(config: Config) -> dict[str, Any]:
    """Returns the EnvRL keys that suit the model, where the paper's do not."""
    return _ENVRL_FOR_NANO if config.envrl.enabled and config.model.name == NANO else {}


def without_conflicts(keys: Mapping[str, Any], chosen: Mapping[str, Any]) -> dict[str, Any]:
    """Leaves out the shipped keys that are of no use to this model or estimator.

    `keys` are not validated yet. `chosen` are those that the user set.
    """
    estimator = str(keys.get("algorithm.estimator")).lower()
    is_useless = {
        "model.critic": estimator in WITH_GROUPS,
        "model.words": keys.get("model.name", NANO) != NANO,
    }
    return {key: value for key, value in keys.items() if key in chosen or not is_useless.get(key)}


def writable_format(config: Config) -> str | None:
    """Returns the nearest reply format to the config's that its model can write.

    From Qwen3 on, `<think>` belongs to the chat template, so the reasoning goes without tags.
    """
    name = config.env.prompt_format
    asked = format_named(name)
    needs_tags = THINK_TAGS & set(tags_to_write(asked, config.rollout.asks_for_thought))
    if not needs_tags or not _reserves_think_tags(config.model):
        return name
    return "free_wm" if any(map(asked.has, DESCRIPTIONS)) else "answer"


def _reserves_think_tags(model: ModelSettings) -> bool:
    name = model.name.removeprefix(RANDOM)
    if name == NANO:
        return False
    if dimensions := shipped_dimensions(name):  # A plan for these needs no network.
        return dimensions["model_type"].startswith("qwen3")
    try:
        tokenizer = ModelSpec.load(hub.locate(name, model.revision, hub.SMALL_FILES)).tokenizer
    except InputError:  # Whatever goes on to open the model reports this.
        return False
    return bool(THINK_TAGS & reserved_tags(tokenizer))
