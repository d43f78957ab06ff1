"""The hardware presets: reading them, choosing one, and listing how it differs from the paper."""

from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import Any, NamedTuple

import jax

from vagen_jax.config.schema import Config
from vagen_jax.config.yaml_files import flatten, format_value, read_keys
from vagen_jax.envs_host.registry import BENCHMARK_TASKS
from vagen_jax.errors import unknown_name
from vagen_jax.models.loading.settings import NANO
from vagen_jax.runtime.accelerators import memory_of

PAPER, SMALLEST_GPU = "paper", "gpu-24gb"
_MIN_SMALL_BYTES = 28 * 2**30  # For `gpu-small`.
_MIN_DEVICE_BYTES, _MIN_TOTAL_BYTES = 32 * 2**30, 280 * 2**30  # For the paper's settings.
# The keys of `paper.yaml` that change what is learnt. The others only change how it is computed.
_METHOD_KEYS = (
    *("model.critic", "model.lora_rank", "model.freeze_tower", "rollout.", "algorithm."),
    *("train.steps", "train.batch_size", "train.minibatch_size", "train.learning_rate"),
    *("train.critic_learning_rate", "train.adam_beta2", "train.weight_decay"),
)
_IN_EVERY_RUN = (
    "training samples with top-p 1, not 0.95, so that the gradient is that of the policy sampled",
    "prompts, pictures, levels and the sizes of rewards are our own",
)


class Hardware(NamedTuple):
    """The devices that a preset is chosen for."""

    platform: str
    kind: str
    devices: int
    memory: float  # Bytes on each device.


def shipped(kind: str) -> dict[str, Traversable]:
    """Returns the built-in "recipes" or "presets", as files by name."""
    folder = files("vagen_jax.configs") / kind
    return {file.name.removesuffix(".yaml"): file for file in folder.iterdir()}


@cache
def read_preset(name: str) -> tuple[dict[str, Any], list[str]]:
    """Returns a preset's keys, and the names of the presets that it extends, followed by its own.

    The result is cached, so it must not be changed.
    """
    presets = shipped("presets")
    if name not in presets:
        raise unknown_name("preset", name, presets)
    keys = read_keys(presets[name])
    inherited, lineage = read_preset(keys.pop("extends")) if "extends" in keys else ({}, [])
    return inherited | keys, [*lineage, name]


def choose_preset(flag: str, keys: Mapping[str, Any], hardware: Hardware | None) -> tuple[str, str]:
    """Returns the name of the preset to use, and the reason for it.

    `flag` is the value of `--preset`. Without `hardware`, JAX is asked for this machine's.
    """
    if flag != "auto":
        return flag, "asked for with --preset"
    if keys.get("preset") not in (None, "auto"):
        return str(keys["preset"]), "named in the config"
    if keys.get("model.name") == NANO:
        return "cpu", "auto: the model is nano"
    if hardware is None:
        device = jax.local_devices()[0]
        memory = memory_of(device) or 0
        hardware = Hardware(device.platform, device.device_kind, jax.device_count(), memory)
    if hardware.platform == "cpu":
        if keys.get("model.name") is not None:
            return "cpu-pretrained", "auto: JAX found no accelerator, and the model is pretrained"
        return "cpu", "auto: JAX found no accelerator"
    found = f"auto: {hardware.devices} x {hardware.kind}"
    if hardware.platform == "gpu" and 0 < hardware.memory * hardware.devices < _MIN_SMALL_BYTES:
        return SMALLEST_GPU, f"{found}, too little for gpu-small"
    if hardware.memory < _MIN_DEVICE_BYTES or hardware.memory * hardware.devices < _MIN_TOTAL_BYTES:
        return f"{hardware.platform}-small", f"{found}, too little for the paper's settings"
    return hardware.platform, found


def departures_from_paper(config: Config, for_task: Mapping[str, Any]) -> list[str]:
    """Returns a line for each way in which a config differs from the paper's settings.

    There are none unless its preset extends `paper`. `for_task` are the recipe's keys for `paper`.
    """
    if PAPER not in read_preset(config.preset)[1]:
        return []
    if any(env.name in BENCHMARK_TASKS for env in config.envs):  # It holds the grid games' values.
        return []
    ours = dict(flatten(config.model_dump(mode="json")))
    papers = {key: for_task.get(key, value) for key, value in read_preset(PAPER)[0].items()}
    if config.algorithm.uses_groups:  # The paper's GRPO has no critic either.
        papers = {key: value for key, value in papers.items() if "critic" not in key}
    found = [
        f"{key}={format_value(ours[key])}, not {format_value(value)}"
        for key, value in papers.items()
        if key.startswith(_METHOD_KEYS) and ours[key] != value
    ]
    if config.algorithm.pay_unplayed_turns:
        found.append("algorithm.pay_unplayed_turns=true, not false, so that stalling does not pay")
    if config.judge.kind != "none" and "gpt-4.1-nano" not in str(config.judge.model):
        judge = config.judge.model if config.judge.uses_model else config.judge.kind
        found.append(f"the judge is {judge}, not GPT-4.1 nano")
    return [f"departs from the paper: {each}" for each in (*found, *_IN_EVERY_RUN)]
