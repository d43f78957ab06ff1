"""How fast a step was, and how much memory it took."""

import os
import resource
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import jax
import numpy as np
from jax.experimental.compilation_cache import compilation_cache

from vagen_jax.chips import GIB, chip_of
from vagen_jax.config.groups import RuntimeConfig
from vagen_jax.jobs.flops import Work, step_flops
from vagen_jax.jobs.job import Job
from vagen_jax.rollout.trajectory import Trajectory


def performance(
    job: Job, trajectory: Trajectory, times: Mapping[str, float], kept_share: float = 1.0
) -> dict[str, float]:
    rows = np.asarray(trajectory.turn).reshape(-1, job.dialogue.row_width(trajectory))
    prefix, lengths = np.size(job.dialogue.prefix_of(trajectory)), (rows >= 0).sum(axis=1)
    work = Work(
        tokens=float(prefix + lengths.sum()),
        attended=float(prefix**2 / 2 + (lengths * (prefix + (lengths + 1) / 2)).sum()),
        generated=float(trajectory.advantage_mask.sum()),
        frames=float(job.dialogue.frames_read(trajectory)),
        frame_tokens=job.dialogue.frame_tokens,
    )
    flops, seconds = step_flops(job.config, job.model_config, work), times["step"]
    flops["update"] *= kept_share
    rate = sum(flops.values()) / seconds
    figures = {
        "tokens_per_second": (work.tokens - prefix) / seconds,
        "generated_tokens_per_second": work.generated / seconds,
        "tflops": rate / 1e12,
        "update_tflops": flops["update"] / times["update"] / 1e12,
        "peak_memory_gib": _peak_memory(job) / GIB,
    }
    chip = chip_of(job.devices[0])
    return figures if chip is None else figures | {"mfu": rate / (chip.flops * job.mesh.size)}


def keep_compiled_programs(config: RuntimeConfig) -> None:
    """JAX's own variable wins, since a cluster's administrator may have set it."""
    if config.compilation_cache is not None and not os.environ.get("JAX_COMPILATION_CACHE_DIR"):
        compilation_cache.set_cache_dir(os.path.expanduser(config.compilation_cache))
        compilation_cache.reset_cache()  # It has been found absent if anything was compiled.


@contextmanager
def profiled(is_wanted: bool, folder: Path) -> Iterator[None]:
    if not is_wanted:
        yield
        return
    with jax.profiler.trace(folder):
        yield


def _peak_memory(job: Job) -> int:
    """Of this host's fullest device, or on a CPU of the process."""
    peaks = [
        (each.memory_stats() or {}).get("peak_bytes_in_use") for each in job.mesh.local_devices
    ]
    unit = 1 if sys.platform == "darwin" else 1024
    return max(
        filter(None, peaks), default=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    )
