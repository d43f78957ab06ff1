"""Divides the devices between the policy and a mesh judge.

Each host has a judge of its own, on its own devices, for its share of the requests. So a judge that
works in the background starts no collective that another host would have to match.
"""

from collections.abc import Sequence

import jax
from jax.sharding import Mesh

from vagen_jax.errors import InputError
from vagen_jax.judge.settings import JudgeConfig

Devices = Sequence[jax.Device]


def devices_left_for_policy(config: JudgeConfig, devices: Devices, least: int) -> Devices:
    """Returns the devices that `judge.devices` leaves, or raises if fewer than `least` are left."""
    reserved = (config.kind == "mesh" and config.devices) or 0
    if reserved and least + reserved > len(devices):
        raise InputError(
            f"the policy needs {least} device{'s' * (least > 1)} and judge.devices is {reserved}, "
            f"but JAX sees {len(devices)}; judge.devices=0 shares the policy's (on a CPU, "
            "JAX_NUM_CPU_DEVICES=8 simulates eight)"
        )
    hosts = _by_host(devices).values()
    if reserved % len(hosts):
        raise InputError(f"judge.devices={reserved} must be a multiple of the {len(hosts)} hosts")
    return [device for own in hosts for device in own[: len(own) - reserved // len(hosts)]]


def devices_for_judge(config: JudgeConfig, devices: Devices, policy: Mesh) -> Devices:
    """Returns this host's last spare devices, or else those that the policy has here.

    Without `judge.devices`, the judge takes any that the policy leaves.
    """
    hosts, taken = _by_host(devices), set(policy.devices.flat)
    own = hosts[jax.process_index()]
    spare = [device for device in own if device not in taken]
    group = (config.tp or 1) * (config.fsdp or 1)
    count = len(spare) // group * group if config.devices is None else config.devices // len(hosts)
    if count and config.kind == "mesh":
        return spare[-count:]
    return [device for device in own if device in taken]


def devices_for_judge_alone(config: JudgeConfig) -> Devices:
    """Returns the devices of a judge with no policy beside it."""
    devices, count = jax.devices(), (config.kind == "mesh" and config.devices) or 0
    if count > len(devices):
        raise InputError(f"judge.devices is {count}, but JAX sees {len(devices)}")
    return devices[-count:]


def _by_host(devices: Devices) -> dict[int, list[jax.Device]]:
    hosts: dict[int, list[jax.Device]] = {}
    for device in devices:
        hosts.setdefault(device.process_index, []).append(device)
    return hosts
