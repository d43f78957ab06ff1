"""Measures how long a turn waits for a batch of environments that each take 100 ms a step."""

import time
from collections.abc import Iterator
from contextlib import closing

from vagen_jax.benchmarks.envs.slow_env import SlowEnv
from vagen_jax.benchmarks.results import Row
from vagen_jax.benchmarks.timing import Timing
from vagen_jax.envs_host.settings import HostConfig
from vagen_jax.envs_host.workers.pool import Pool
from vagen_jax.errors import TrainingError
from vagen_jax.rollout.host.protocol import Failure, Task

_TURNS, _STEP_SECONDS = 20, 0.1


def measure_waits(episodes: int) -> Iterator[Row]:
    """Yields the wait under each `host.isolation`, for steps that await and that block."""
    name = f"{SlowEnv.__module__}:{SlowEnv.__name__}"
    for isolation in ("process", "thread"):
        with closing(Pool(HostConfig.parse({"isolation": isolation}))) as pool:
            for blocks in (False, True):
                config = {"blocks": blocks, "seconds": _STEP_SECONDS}
                pool.reset([Task(name, config, seed) for seed in range(episodes)])
                waits = [_milliseconds_of_a_turn(pool, episodes) for _ in range(_TURNS)]
                work = f"A turn of {episodes} {'blocking' if blocks else 'awaiting'} environments"
                yield Row(f"{work}, a {isolation} each", Timing.of(waits), "ms")


def _milliseconds_of_a_turn(pool: Pool, episodes: int) -> float:
    began = time.perf_counter()
    outcomes = pool.step(dict.fromkeys(range(episodes), "wait"))
    for outcome in outcomes.values():
        if isinstance(outcome, Failure):
            raise TrainingError(f"an environment failed: {outcome.cause}")
    return 1000 * (time.perf_counter() - began)
