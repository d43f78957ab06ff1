"""A run keeps the defaults that it began with, even where the same command now gives others."""

from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

from vagen_jax.config.schema import Config
from vagen_jax.config.yaml_files import as_typed
from vagen_jax.models.loading.settings import NANO
from vagen_jax.models.loading.source import open_model, trained_prompt
from vagen_jax.models.loading.spec import ModelSpec
from vagen_jax.rollout.text.prompts import length_of
from vagen_jax.runs.folder import RunFolder
from vagen_jax.runs.identity import began_in_version_1, changes
from vagen_jax.runtime import hosts
from vagen_jax.runtime.progress import say

_KNOWN_TO_WEIGHTS = ("prompt", "merged_tags")  # Keys of `rollout`.


def with_inherited_defaults(config: Config, run: RunFolder) -> Config:
    """Returns the config to train `run` with. No key that the user set is changed."""
    is_of_version_1, rollout = hosts.on_leader(partial(_inheritance, config, run))
    inherited = config.with_defaults_of_version_1() if is_of_version_1 else config
    inherited = inherited.changed(rollout=rollout)
    if kept := [f"{key}={as_typed(value)}" for key, _, value in changes(config, inherited)]:
        say(f"note: this run goes on as its weights were trained, with {' '.join(kept)}")
    return inherited


def inherited_model(config: Config, run: RunFolder) -> ModelSpec | None:
    """Returns a run's own model, or else one with the resolution of the run that it starts from."""
    own = run.read_model()
    if own is not None or config.cold_start.run is None or config.model.name == NANO:
        return own
    with closing(RunFolder.at(config.cold_start.run)) as other:
        if other.read_config().model.name != config.model.name:
            return None  # Start-up goes on to refuse this.
        return replace(open_model(config.model), image_json=other.require_model().image_json)


def _inheritance(config: Config, run: RunFolder) -> tuple[bool, dict[str, Any]]:
    """Returns whether version 1's defaults apply, and the `rollout` keys that the weights know."""
    unset = [key for key in _KNOWN_TO_WEIGHTS if config.is_left_to_default(f"rollout.{key}")]
    source = config.rollout
    if unset and run.config_file.is_file():
        source = run.read_config().rollout
    elif unset and config.cold_start.run is not None:
        with closing(RunFolder.at(config.cold_start.run)) as other:
            source = other.read_config().rollout
    elif unset and (exported := trained_prompt(config.model)) is not None:
        source = source.model_copy(update={"prompt": length_of(exported)})
    return began_in_version_1(run.path), {key: getattr(source, key) for key in unset}
