"""The hardware presets: which one suits these devices, and where it departs from the paper."""

from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import Any, NamedTuple

import jax

from vagen_jax.config.schema import Config
from vagen_jax.config.yaml_files import as_typed, flatten, read_keys
from vagen_jax.envs_host.registry import BENCHMARK_TASKS
from vagen_jax.errors import unknown_name
from vagen_jax.runtime.accelerators import memory_of

PAPER = "paper"
_ROOM_ON_EACH, _ROOM_IN_ALL = 32 * 2**30, 280 * 2**30  # For the paper's settings.
# The keys of `paper.yaml` that change what is learnt. The others only change how it is computed.
_OF_THE_METHOD = (
    *("model.critic", "model.lora_rank", "model.freeze_tower", "rollout.", "algorithm."),
    *("train.steps", "train.batch_size", "train.minibatch_size", "train.learning_rate"),
    *("train.critic_learning_rate", "train.adam_beta2", "train.weight_decay"),
)
_PAPERS_JUDGE = "GPT-4.1 nano"
_IN_EVERY_RUN = (
    "training samples with top-p 1, not 0.95, so that the gradient is that of the policy sampled",
    "prompts, pictures, levels and the sizes of rewards are our own",
)


class Hardware(NamedTuple):
    platform: str
    kind: str
    devices: int
    memory: float  # Of each.


def shipped(kind: str) -> dict[str, Traversable]:
    folder = files("vagen_jax.configs") / kind
    return {file.name.removesuffix(".yaml"): file for file in folder.iterdir()}


def read_preset(name: str) -> tuple[dict[str, Any], list[str]]:
    """Its keys, and the presets that they come from, with itself last."""
    presets = shipped("presets")
    if name not in presets:
        raise unknown_name("preset", name, presets)
    keys = dict(_read_once(name))
    inherited, lineage = read_preset(keys.pop("extends")) if "extends" in keys else ({}, [])
    return inherited | keys, [*lineage, name]


@cache
def _read_once(preset: str) -> Mapping[str, Any]:
    return read_keys(shipped("presets")[preset])


def machine() -> Hardware:
    first = jax.local_devices()[0]
    return Hardware(first.platform, first.device_kind, jax.device_count(), memory_of(first) or 0)


def preset_for(hardware: Hardware, is_pretrained: bool) -> tuple[str, str]:
    """With the reason."""
    if hardware.platform == "cpu":
        found = "JAX found no accelerator"
        if is_pretrained:
            return "cpu-pretrained", f"{found}, and the model is pretrained"
        return "cpu", found
    found = f"{hardware.devices} x {hardware.kind}"
    if hardware.memory < _ROOM_ON_EACH or hardware.memory * hardware.devices < _ROOM_IN_ALL:
        return f"{hardware.platform}-small", f"{found}, too little for the paper's settings"
    return hardware.platform, found


def departures(config: Config, for_task: Mapping[str, Any]) -> list[str]:
    """From the paper's settings, if the preset is built on them. A recipe gives its task's own."""
    if config.preset not in shipped("presets") or PAPER not in read_preset(config.preset)[1]:
        return []
    if any(env.name in BENCHMARK_TASKS for env in config.envs):  # Those are the grid games'.
        return []
    ours = dict(flatten(config.model_dump(mode="json")))
    papers = {key: for_task.get(key, value) for key, value in read_preset(PAPER)[0].items()}
    if config.algorithm.uses_groups:  # The paper's GRPO has no critic either.
        papers = {key: value for key, value in papers.items() if "critic" not in key}
    found = [
        f"{key}={as_typed(ours[key])}, not {as_typed(value)}"
        for key, value in papers.items()
        if key.startswith(_OF_THE_METHOD) and ours[key] != value
    ]
    if config.algorithm.pay_unplayed_turns:
        found.append("algorithm.pay_unplayed_turns=true, not false, so that stalling does not pay")
    if config.judge.kind != "none" and "gpt-4.1-nano" not in str(config.judge.model):
        judge = config.judge.model if config.judge.uses_model else config.judge.kind
        found.append(f"the judge is {judge}, not {_PAPERS_JUDGE}")
    return [f"departs from the paper: {each}" for each in (*found, *_IN_EVERY_RUN)]
