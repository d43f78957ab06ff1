"""Accelerators, by their makers' published figures."""

from typing import NamedTuple

import jax

from vagen_jax.runtime import host_memory
from vagen_jax.runtime.cluster import GPU_MEMORY_SHARE

GIB = 2**30


class Chip(NamedTuple):
    platform: str
    kinds: tuple[str, ...]  # How `device_kind` may begin.
    memory: float  # Bytes that a program may use.
    flops: float  # Dense bfloat16, per second.
    bandwidth: float  # Of its memory, in bytes per second.
    links: float  # To the other chips of its slice or node, one way, in bytes per second.
    network: float  # Its share of a host's network, likewise.


CHIPS = {
    "v5e": Chip("tpu", ("TPU v5 lite", "TPU v5e"), 15.75 * GIB, 197e12, 819e9, 180e9, 3.1e9),
    "v5p": Chip("tpu", ("TPU v5",), 95.74 * GIB, 459e12, 2765e9, 540e9, 6.2e9),
    "v6e": Chip("tpu", ("TPU v6",), 31.25 * GIB, 918e12, 1640e9, 360e9, 12.5e9),
    "a100": Chip("gpu", ("NVIDIA A100",), 79 * GIB * GPU_MEMORY_SHARE, 312e12, 2039e9, 300e9, 25e9),
    "h100": Chip("gpu", ("NVIDIA H100",), 79 * GIB * GPU_MEMORY_SHARE, 989e12, 3350e9, 450e9, 50e9),
    "h200": Chip(
        "gpu", ("NVIDIA H200",), 139 * GIB * GPU_MEMORY_SHARE, 989e12, 4800e9, 450e9, 50e9
    ),
}


def chip_of(device: jax.Device) -> Chip | None:
    return next(
        (chip for chip in CHIPS.values() if device.device_kind.startswith(chip.kinds)), None
    )


def memory_of(device: jax.Device) -> float | None:
    """Of one of this machine's devices. Those of a CPU all share it."""
    if device.platform == "cpu":
        return host_memory.total_bytes()
    return (device.memory_stats() or {}).get("bytes_limit")
