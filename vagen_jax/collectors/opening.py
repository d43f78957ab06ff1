"""Chooses the driver that plays a config's episodes."""

from dataclasses import replace
from functools import partial

from vagen_jax.collectors.collector import Collector
from vagen_jax.collectors.device import DeviceCollector
from vagen_jax.collectors.host import HostCollector
from vagen_jax.config.schema import Config
from vagen_jax.models.loading.spec import ModelSpec
from vagen_jax.rollout.text.token_template import MergedSlots
from vagen_jax.runtime import hosts
from vagen_jax.runtime.progress import say


def open_collector(config: Config, spec: ModelSpec | None = None) -> Collector:
    """Returns a collector, which the caller closes. `spec` is the model of an existing run."""
    collector = hosts.together(partial(_prepare, config, spec))
    try:
        return replace(collector, model=collector.model.with_checked_kernel(config.model.attention))
    except BaseException:
        collector.close()
        raise


def _prepare(config: Config, spec: ModelSpec | None) -> Collector:
    if not config.needs_host_driver:
        try:
            return DeviceCollector.prepare(config, spec)
        except MergedSlots as error:
            say(f"note: the host driver plays, since {error}")
    return HostCollector.prepare(config, spec)
