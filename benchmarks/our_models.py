"""Our side of the model benchmarks. Each also writes its inputs to a file, for the peers."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from vagen_jax.benchmarks.compiling import compile_seconds
from vagen_jax.benchmarks.scripted_job import inputs_of, scripted_job
from vagen_jax.benchmarks.timing import Timing, rate, seconds_of
from vagen_jax.benchmarks.workload import MATRIX_SIDE, Workload
from vagen_jax.rollout.sampling.keys import Phase, episode_seeds
from vagen_jax.rollout.trajectory import Trajectory
from vagen_jax.training.state import first_state
from vagen_jax.training.step import train_step


def rollouts(work: dict[str, Any], inputs_file: str) -> dict[str, Timing]:
    load = Workload.parse(work)
    collector = scripted_job(load)
    policy = collector.model.initial_policy(collector.config.seed)
    played: list[Trajectory] = []

    def play() -> None:
        seeds = episode_seeds(0, Phase.TRAINING, len(played), load.episodes)
        played.append(collector.play(policy, collector.training_levels(seeds), seeds))

    timing = _rounds(load, play)
    inputs_of(collector, played[-1]).save(inputs_file)
    return {"episodes": timing}


def steps(work: dict[str, Any], inputs_file: str, estimator: str) -> dict[str, Timing]:
    load = Workload.parse(work)
    collector = scripted_job(load, estimator)
    state, figures = (
        first_state(
            collector.config,
            collector.model.mesh,
            collector.model.initial_policy(collector.config.seed),
        ),
        [],
    )
    played: list[Trajectory] = []

    def step() -> None:
        nonlocal state
        state, metrics, batch = train_step(collector, state, len(played) + 1)
        played.append(batch.trajectory)
        figures.append(metrics)

    timing = _rounds(load, step)
    inputs_of(collector, played[-1]).save(inputs_file)
    useful = Timing.of([1e3 * each["time/update_tflops"] for each in figures[1:]])
    return {"episodes": timing, "update": useful._replace(peak_gib=0.0)}


def matrix_rate() -> dict[str, Timing]:
    """In GFLOP/s."""
    matrix = jax.device_put(np.random.default_rng(0).random((MATRIX_SIDE,) * 2, np.float32))
    square = jax.jit(lambda matrix: matrix @ matrix)
    timing = rate(lambda: square(matrix).block_until_ready(), 2e-9 * MATRIX_SIDE**3, seconds=3)
    return {"gflops": timing._replace(peak_gib=0.0)}


def _rounds(load: Workload, work: Callable[[], None]) -> Timing:
    compiling = compile_seconds(work)
    timing = Timing.of([load.episodes / seconds_of(work) for _ in range(load.rounds)])
    return timing._replace(compile_seconds=compiling)
