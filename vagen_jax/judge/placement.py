"""Divides the devices between the policy and a mesh judge."""

from collections.abc import Sequence

import jax
from jax.sharding import Mesh

from vagen_jax.errors import InputError
from vagen_jax.judge.settings import JudgeConfig


def devices_left_for_policy(config: JudgeConfig, least: int) -> Sequence[jax.Device]:
    """`least` is how many the policy's mesh needs."""
    devices, reserved = jax.devices(), (config.kind == "mesh" and config.devices) or 0
    if reserved and least + reserved > len(devices):
        raise InputError(
            f"the policy needs {least} device{'s' * (least > 1)} and judge.devices is {reserved}, "
            f"but JAX sees {len(devices)}; judge.devices=0 shares the policy's (on a CPU, "
            "JAX_NUM_CPU_DEVICES=8 simulates eight)"
        )
    return devices[: len(devices) - reserved]


def devices_for_judge(config: JudgeConfig, policy: Mesh) -> Sequence[jax.Device]:
    """The last ones, or the policy's own. Without `judge.devices`, any that the policy leaves."""
    spare = [device for device in jax.devices() if device not in policy.devices.flat]
    group = config.tp * (config.fsdp or 1)
    count = len(spare) // group * group if config.devices is None else config.devices
    return spare[-count:] if count and config.kind == "mesh" else list(policy.devices.flat)


def devices_for_judge_alone(config: JudgeConfig) -> Sequence[jax.Device]:
    """With no policy beside it."""
    devices, count = jax.devices(), (config.kind == "mesh" and config.devices) or 0
    if count > len(devices):
        raise InputError(f"judge.devices is {count}, but JAX sees {len(devices)}")
    return devices[-count:]
