"""A run keeps the defaults that it began with, even where the same command now gives others."""

from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

from vagen_jax.config.schema import Config
from vagen_jax.config.yaml_files import format_value
from vagen_jax.models.loading.settings import NANO
from vagen_jax.models.loading.source import open_model, trained_prompt
from vagen_jax.models.loading.spec import ModelSpec
from vagen_jax.rollout.formats import format_named
from vagen_jax.rollout.text.prompts import asks_for, length_of
from vagen_jax.runs.folder import RunFolder
from vagen_jax.runs.identity import began_in_version_1, changes
from vagen_jax.runtime import hosts
from vagen_jax.runtime.progress import say

_KNOWN_TO_WEIGHTS = ("prompt", "merged_tags")  # Keys of `rollout`.
_SHOWN_BY_HOST = ("compile_gymnax", "max_pixels")  # Keys of `host`.
_KeysByGroup = dict[str, dict[str, Any]]


def with_inherited_defaults(config: Config, run: RunFolder | None) -> Config:
    """Returns the config to train `run` with. No key that the user set is changed."""
    is_of_version_1, known = hosts.on_leader(partial(_inheritance, config, run))
    inherited = config.with_defaults_of_version_1() if is_of_version_1 else config
    inherited = inherited.changed(**known)
    is_idle = ("host.",) * (not inherited.needs_host_driver)
    changed = (each for each in changes(config, inherited) if not each[0].startswith(is_idle))
    if kept := [f"{key}={format_value(value)}" for key, _, value in changed]:
        say(f"note: this run goes on as its weights were trained, with {' '.join(kept)}")
    return inherited


def inherited_model(config: Config, run: RunFolder | None) -> ModelSpec | None:
    """Returns a run's own model, or else one with the resolution of the run that it starts from."""
    own = run.read_model() if run else None
    if own is not None or config.cold_start.run is None or config.model.name == NANO:
        return own
    with closing(RunFolder.at(config.cold_start.run)) as other:
        if other.read_config().model.name != config.model.name:
            return None  # Start-up goes on to refuse this.
        return replace(open_model(config.model), image_json=other.require_model().image_json)


def keys_known_to_weights(config: Config, run: RunFolder | None) -> _KeysByGroup:
    """Returns the keys that the weights were trained with, and the user left unset.

    The weights are those of `run`, or else the config's model, which may be one of our exports.
    They keep their reply format only if it is the one that the same command gave in version 1.
    """
    unset = {key for key in _KNOWN_TO_WEIGHTS if config.is_left_to_default(f"rollout.{key}")}
    earlier = config.with_defaults_of_version_1().env.prompt_format
    has_moved = earlier != config.env.prompt_format
    is_outside = config.needs_host_driver or config.env.name == "gymnax"
    shown = {
        key for key in _SHOWN_BY_HOST if is_outside and config.is_left_to_default(f"host.{key}")
    }
    if not (unset or has_moved or shown):
        return {}
    host = {}
    if run is not None:
        stored = run.read_config()
        rollout = stored.rollout.model_dump(include=unset)
        host = stored.host.model_dump(include=shown) if stored.env.name == config.env.name else {}
        has_earlier = stored.prompt_format == earlier
    elif (exported := trained_prompt(config.model)) is not None:
        rollout = {"prompt": length_of(exported)} if "prompt" in unset else {}
        has_earlier = has_moved and asks_for(format_named(earlier), exported)
    else:
        return {}
    env = {"prompt_format": earlier} if has_earlier else {}
    return {"rollout": rollout, "host": host, "env": env}


def _inheritance(config: Config, run: RunFolder | None) -> tuple[bool, _KeysByGroup]:
    """Returns whether version 1's defaults apply, and the keys that the weights know."""
    if run is not None and run.config_file.is_file():
        return began_in_version_1(run.path), keys_known_to_weights(config, run)
    if config.cold_start.run is None:
        return False, keys_known_to_weights(config, None)
    with closing(RunFolder.at(config.cold_start.run)) as other:
        return False, keys_known_to_weights(config, other)
