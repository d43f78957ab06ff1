"""The makers' published figures for accelerators, and the memory of this machine's devices."""

import os
import resource
import sys
from typing import TYPE_CHECKING, NamedTuple

from vagen_jax.runtime.cluster import GPU_MEMORY_SHARE

if TYPE_CHECKING:  # The PyTorch side of a benchmark uses this module, and must not load JAX.
    from jax import Device

GIB = 2**30
_GPU_GIB = GIB * GPU_MEMORY_SHARE  # What a run may use of each GiB on a GPU.


class Accelerator(NamedTuple):
    """The peak figures of one model of TPU or GPU."""

    platform: str
    kinds: tuple[str, ...]  # How `device_kind` may begin.
    memory: float  # Bytes that a program may use.
    flops: float  # Dense bfloat16, per second.
    bandwidth: float  # Of its memory, in bytes per second.
    links: float  # To the other devices of its slice or node, one way, in bytes per second.
    network: float  # Its share of a host's network, likewise.


ACCELERATORS = {
    "v5e": Accelerator("tpu", ("TPU v5 lite", "TPU v5e"), 15.75 * GIB, 197e12, 819e9, 180e9, 3.1e9),
    "v5p": Accelerator("tpu", ("TPU v5",), 95.74 * GIB, 459e12, 2765e9, 540e9, 6.2e9),
    "v6e": Accelerator("tpu", ("TPU v6",), 31.25 * GIB, 918e12, 1640e9, 360e9, 12.5e9),
    "a100": Accelerator("gpu", ("NVIDIA A100",), 79 * _GPU_GIB, 312e12, 2039e9, 300e9, 25e9),
    "h100": Accelerator("gpu", ("NVIDIA H100",), 79 * _GPU_GIB, 989e12, 3350e9, 450e9, 50e9),
    "h200": Accelerator("gpu", ("NVIDIA H200",), 139 * _GPU_GIB, 989e12, 4800e9, 450e9, 50e9),
    "rtx4090": Accelerator(
        "gpu", ("NVIDIA GeForce RTX 4090",), 23.5 * _GPU_GIB, 165e12, 1008e9, 25e9, 1.2e9
    ),
}


def accelerator_of(device: "Device") -> Accelerator | None:
    """Returns a device's figures, or None if it is of no known model."""
    matches = (each for each in ACCELERATORS.values() if device.device_kind.startswith(each.kinds))
    return next(matches, None)


def memory_of(device: "Device") -> float | None:
    """Returns the bytes that a local device may use. CPU devices all share the host's memory."""
    if device.platform == "cpu":
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return (device.memory_stats() or {}).get("bytes_limit")


def peak_host_memory() -> int:
    """Returns the most bytes of host memory that this process has held."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
