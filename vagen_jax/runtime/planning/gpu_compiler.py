"""XLA's compiler for NVIDIA GPUs, which needs only a description of the card."""

import os
import re
import subprocess
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import jax
from jax.experimental import topologies

import vagen_jax
from vagen_jax.runtime.accelerators import ACCELERATORS

GPUS_PER_NODE = 8
# `make gpu-compiler` keeps it apart, since a CUDA build of JAX would go looking for a card.
_ENVIRONMENT = Path(sys.prefix) / "gpu-compiler"
HOW_TO_GET_IT = (
    "the compiler for GPUs is not installed, so this plan is an estimate; `make gpu-compiler` "
    "installs it, and so does the cuda13 extra on Python 3.12"
)


class _Card(NamedTuple):
    """The figures that the compiler needs of a card. Data-centre ones are the SXM models."""

    name: str
    capability: str
    cores: int
    fpus_per_core: int
    gigahertz: float
    shared_memory: int  # Of a core, in bytes.
    l2_cache: int
    memory: int


_HOPPER = "major: 9 feature_extension: ACCELERATED_FEATURES", 132, 128, 1.98, 233_472, 50 * 2**20
_CARDS = {
    "a100": _Card(
        "NVIDIA A100-SXM4-80GB", "major: 8", 108, 64, 1.41, 167_936, 40 * 2**20, 85_100_068_864
    ),
    "h100": _Card("NVIDIA H100 80GB HBM3", *_HOPPER, 84_942_979_072),
    "h200": _Card("NVIDIA H200 141GB HBM3e", *_HOPPER, 151_397_597_184),
    "rtx4090": _Card(
        "NVIDIA GeForce RTX 4090",
        "major: 8 minor: 9",
        128,
        128,
        2.52,
        102_400,
        72 * 2**20,
        25_232_932_864,
    ),
}


def is_importable() -> bool:
    """Tells whether this Python can compile for a GPU. Before 0.11, JAX asks a real card."""
    plugins = "jax_cuda12_plugin", "jax_cuda13_plugin"
    return jax.__version_info__ >= (0, 11) and any(map(find_spec, plugins))


def is_kept_apart() -> bool:
    """Tells whether only the environment of `make gpu-compiler` can compile for a GPU."""
    return not is_importable() and (_ENVIRONMENT / ".installed").exists()


def run_with_compiler(arguments: Sequence[str]) -> int:
    """Runs a command of this very source in the compiler's environment, and returns its status."""
    path = str(Path(vagen_jax.__file__).parent.parent), os.environ.get("PYTHONPATH")
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, path))}
    # Its XLA is another release, and would abort on a CPU's flag that it does not know.
    variables["XLA_FLAGS"] = re.sub(r"--xla_cpu_\S+", "", variables.get("XLA_FLAGS", "")).strip()
    variables["TRANSFORMERS_NO_ADVISORY_WARNINGS"] = "1"  # It has no PyTorch, and needs none.
    python = _ENVIRONMENT / "bin" / "python"
    return subprocess.call([python, "-P", "-m", "vagen_jax", *arguments], env=variables)


def compiling_gpus(generation: str, count: int) -> Sequence[Any]:
    """Returns devices that compile programs and cannot run them."""
    card, per_node = _CARDS[generation], min(count, GPUS_PER_NODE)
    description = f"""
        platform_name: "CUDA"
        device_description_str: "{card.name}"
        dnn_version_info {{ major: 9 minor: 10 }}
        gpu_device_info {{
            cuda_compute_capability {{ {card.capability} }}
            core_count: {card.cores}
            fpus_per_core: {card.fpus_per_core}
            clock_rate_ghz: {card.gigahertz}
            device_memory_size: {card.memory}
            memory_bandwidth: {ACCELERATORS[generation].bandwidth:.0f}
            l2_cache_size: {card.l2_cache}
            shared_memory_per_core: {card.shared_memory}
            shared_memory_per_block_optin: {card.shared_memory - 1024}
            shared_memory_per_block: 49152
            registers_per_core_limit: 65536
            registers_per_block_limit: 65536
            threads_per_core_limit: 2048
            threads_per_block_limit: 1024
            threads_per_warp: 32
            block_dim_limit_x: {2**31 - 1}
            block_dim_limit_y: 65535
            block_dim_limit_z: 65535
        }}"""
    layout = f"1x{count // per_node}x{per_node}"
    return topologies.get_topology_desc(
        platform="cuda", target_config=description, topology=layout
    ).devices
