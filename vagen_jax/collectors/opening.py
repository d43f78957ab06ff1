"""Chooses the driver that plays a config's episodes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import jax

from vagen_jax.collectors.collector import Collector
from vagen_jax.collectors.device import DeviceCollector
from vagen_jax.collectors.host import HostCollector
from vagen_jax.config.schema import Config
from vagen_jax.envs_jax import build
from vagen_jax.envs_jax.outside.game import CannotCompile
from vagen_jax.envs_jax.outside.settings import GymnaxConfig
from vagen_jax.models.loading.spec import ModelSpec
from vagen_jax.rollout.text.token_template import MergedSlots
from vagen_jax.runtime import hosts
from vagen_jax.runtime.progress import say


def with_what_compiles(config: Config) -> Config:
    """Returns the config, set to use the adapter if a gymnax environment cannot be a game."""
    for env in config.envs:
        try:
            if isinstance(env, GymnaxConfig):
                build(env)
        except CannotCompile as error:
            say(f"note: the host driver's adapter plays the gymnax environment, since {error}")
            say("note: it shows only the observation, and calls none of the optional methods")
            return config.changed(host={"compile_gymnax": False})
    return config


def open_collector(config: Config, spec: ModelSpec | None = None) -> Collector:
    """Returns a collector, which the caller closes. `spec` is the model of an existing run."""
    collector = hosts.together(partial(prepare_collector, config, spec))
    try:
        return replace(collector, model=collector.model.with_checked_kernel(config.model.attention))
    except BaseException:
        collector.close()
        raise


def prepare_collector(
    config: Config, spec: ModelSpec | None, devices: Sequence[jax.Device] | None = None
) -> Collector:
    """Does the same but tries no kernel, so that `devices` may be a plan's."""
    if not (config := with_what_compiles(config)).needs_host_driver:
        try:
            return DeviceCollector.prepare(config, spec, devices)
        except MergedSlots as error:
            say(f"note: the host driver plays, since {error}")
    return HostCollector.prepare(config, spec, devices)
