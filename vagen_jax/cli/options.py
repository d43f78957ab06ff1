"""From parsed arguments to a started JAX, a config and other settings."""

import argparse
import json
from typing import TYPE_CHECKING, Any, TypeVar

from vagen_jax.errors import InputError
from vagen_jax.runtime import cluster
from vagen_jax.runtime.cpu_tuning import keep_large_buffers, tune_for_cpu

if TYPE_CHECKING:
    from vagen_jax.config.schema import Config
    from vagen_jax.inputs.settings import Settings

S = TypeVar("S", bound="Settings")


def given_keys(options: argparse.Namespace, settings: "type[Settings]") -> dict[str, Any]:
    values = {key: getattr(options, key) for key in settings.model_fields}
    return {key: value for key, value in values.items() if value is not None}


def parsed(settings: type[S], given: dict[str, Any]) -> S:
    """Checks the options that were given. An error names the option, not the key."""
    try:
        return settings.parse(given, prefix="--")
    except InputError as error:
        raise InputError(str(error).replace("_", "-")) from None


def start_jax() -> bool:
    """Sets this process up. Returns whether JAX has yet to start, on one host's CPU."""
    is_on_a_cpu = tune_for_cpu()
    cluster.join()
    return is_on_a_cpu and not cluster.is_launched()


def start_training(options: argparse.Namespace) -> "Config":
    """Sets this process up for the model that it is to train, and returns the config."""
    if not start_jax():
        return read_config(options)
    from vagen_jax.config.presets import Hardware
    from vagen_jax.config.resolve import resolve
    from vagen_jax.runtime.progress import say

    # Asking JAX for the hardware would start its threads.
    cpu = Hardware("cpu", "cpu", 1, 0)
    config, about_preset = resolve(options.config, options.preset, options.overrides, cpu)
    if config.model.is_pretrained:
        keep_large_buffers()
    say(about_preset)
    return config


def config_of(options: argparse.Namespace) -> "Config":
    """Reads the config, and turns on the compilation cache that it asks for."""
    from vagen_jax.runtime.compilation import keep_compiled_programs

    config = read_config(options)
    keep_compiled_programs(config.runtime)
    return config


def read_config(options: argparse.Namespace) -> "Config":
    """Reads the config on every host, and says which preset it has."""
    from vagen_jax.config.resolve import resolve
    from vagen_jax.runtime import hosts
    from vagen_jax.runtime.progress import say

    config, about_preset = hosts.together(
        lambda: resolve(options.config, options.preset, options.overrides)
    )
    if len(set(hosts.gather(config.model_dump_json()))) > 1:
        raise InputError("the hosts have different configs; check their files and versions")
    say(about_preset)
    return config


def naming(model: str) -> str:
    return f"model.name={json.dumps(model, ensure_ascii=False)}"
