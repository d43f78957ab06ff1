"""A step's line of `metrics.jsonl`: what it learnt from, how fast it was, and its memory."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
from jaxtyping import Float, Int

from vagen_jax.collectors.collector import Job
from vagen_jax.collectors.device import DeviceJob
from vagen_jax.evaluation.metrics import episode_metrics, users_metrics
from vagen_jax.rewards.judged import Judged
from vagen_jax.rollout.trajectory import Trajectory
from vagen_jax.runtime import host_memory
from vagen_jax.runtime.accelerators import GIB, chip_of
from vagen_jax.runtime.planning.flops import Work, step_flops
from vagen_jax.training.advantages import Targets
from vagen_jax.training.padding import padding_share


class Clock:
    """Runs from a step's start."""

    def __init__(self) -> None:
        self._began, self._phases = time.perf_counter(), dict[str, float]()
        self.environments: float | None = None  # Of the rollout's seconds, those spent waiting.

    @contextmanager
    def timing(self, phase: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self._phases[phase] = time.perf_counter() - began

    def read(self) -> dict[str, float]:
        waited = {} if self.environments is None else {"environments": self.environments}
        return self._phases | waited | {"step": time.perf_counter() - self._began}


def learning_metrics(
    job: Job,
    judged: Judged,
    targets: Targets,
    factors: Float[np.ndarray, " episode"],
    losses: Mapping[str, float],
    pace: float,
) -> dict[str, float]:
    config, figures = job.config, episode_metrics(judged) | dict(losses)
    if not config.algorithm.kl_coef:
        del figures["kl"]
    if not targets.value_weights.any():
        del figures["value_loss"]
    figures["learning_rate"] = pace * config.train.learning_rate
    figures |= users_metrics(config, job.dialogue, judged)
    if config.filter.name is not None:
        figures["kept_share"] = float((factors > 0)[judged.trajectory.counted].mean())
    if config.judge.uses_model:
        figures["judge_requests"] = judged.rulings.asked
    return {f"train/{name}": value for name, value in figures.items()}


def speed_metrics(
    job: Job, judged: Judged, minibatches: Sequence[Int[np.ndarray, " chosen"]], clock: Clock
) -> dict[str, float]:
    trajectory, times = judged.trajectory, clock.read() | {"judge": judged.rulings.seconds}
    kept_share = sum(map(len, minibatches)) / (job.config.train.epochs * len(trajectory.ids))
    figures = _throughput(job, trajectory, times, kept_share)
    figures |= {f"{phase}_seconds": seconds for phase, seconds in times.items()}
    if isinstance(job, DeviceJob):
        figures["padding_share"] = padding_share(job, trajectory, minibatches)
    return {f"time/{name}": value for name, value in figures.items()}


def _throughput(
    job: Job, trajectory: Trajectory, times: Mapping[str, float], kept_share: float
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


def _peak_memory(job: Job) -> int:
    """Of this host's fullest device, or on a CPU of the process."""
    peaks = [
        (each.memory_stats() or {}).get("peak_bytes_in_use") for each in job.mesh.local_devices
    ]
    return max(filter(None, peaks), default=host_memory.peak_bytes())
