"""A run keeps the defaults that it began with, even where the same command now gives others."""

from contextlib import closing
from functools import partial

from vagen_jax import hosts
from vagen_jax.checkpoint.identity import began_in_version_1, changes
from vagen_jax.checkpoint.run_folder import RunFolder
from vagen_jax.config.schema import Config
from vagen_jax.config.yaml_files import as_typed
from vagen_jax.progress import say


def with_inherited_defaults(config: Config, run: RunFolder) -> Config:
    """Returns the config to train `run` with. No key that the user set is changed."""
    is_of_version_1, prompt = hosts.on_leader(partial(_inheritance, config, run))
    inherited = config.with_defaults_of_version_1() if is_of_version_1 else config
    inherited = inherited.changed(rollout={"prompt": prompt})
    if kept := [f"{key}={as_typed(value)}" for key, _, value in changes(config, inherited)]:
        say(f"note: this run goes on as its weights were trained, with {' '.join(kept)}")
    return inherited


def _inheritance(config: Config, run: RunFolder) -> tuple[bool, str]:
    """Returns whether version 1's defaults apply, and the prompt that the weights know."""
    source = config
    if config.is_left_to_default("rollout.prompt"):
        if run.config_file.is_file():
            source = run.read_config()
        elif config.cold_start.run is not None:
            with closing(RunFolder.at(config.cold_start.run)) as other:
                source = other.read_config()
    return began_in_version_1(run.path), source.rollout.prompt
