"""`vagen-jax benchmark staleness`: steps whose environments take as long as their update."""

import statistics
import time
from collections.abc import Iterator, Sequence

from vagen_jax.benchmarks.envs.slow_env import SlowEnv
from vagen_jax.benchmarks.results import Row
from vagen_jax.benchmarks.timing import Timing
from vagen_jax.config.resolve import resolve
from vagen_jax.training.trainer import Trainer

_WARM_UP, _ROUNDS, _STEPS_A_ROUND = 2, 3, 4
_KEYS = (
    *(f"env.name={SlowEnv.__module__}:{SlowEnv.__name__}", "host.isolation=thread"),
    *("rollout.max_turns=3", "cold_start.steps=0", "judge.kind=none"),
)


def measure_staleness(preset: str, overrides: Sequence[str]) -> Iterator[Row]:
    """Yields the steps a second with `train.staleness=1`, beside those without."""

    def trainer(seconds: float, *keys: str) -> Trainer:
        given = *_KEYS, f"env.config.seconds={seconds}", *overrides, *keys
        return Trainer(resolve(None, preset, given)[0])

    in_turn = "train.staleness=0", "mesh.rollout_devices=0"
    with trainer(0, *in_turn) as quick:
        usual = _medians(_steps(quick, _WARM_UP + _STEPS_A_ROUND)[_WARM_UP:])
    missing = max(usual["time/update_seconds"] - usual["time/environments_seconds"], 0)
    delay = missing / quick.config.rollout.max_turns
    with trainer(delay, *in_turn) as plain:
        without, last = _timed(plain)
    with trainer(delay, "train.staleness=1") as ahead:
        stale, _ = _timed(ahead)
    waited = last["time/environments_seconds"]
    phases = f"environments {waited:.2f} s, update {last['time/update_seconds']:.2f} s"
    phases += f", sampling {last['time/rollout_seconds'] - waited:.2f} s"
    yield Row("train.staleness=1", stale, "steps/s", without, f"in turn: {phases}")


def _timed(trainer: Trainer) -> tuple[Timing, dict[str, float]]:
    """Returns the steps a second by the wall clock, and the last round's median metrics."""
    _steps(trainer, _WARM_UP)
    rates = []
    for _ in range(_ROUNDS):
        began = time.perf_counter()
        lines = _steps(trainer, _STEPS_A_ROUND)
        rates.append(_STEPS_A_ROUND / (time.perf_counter() - began))
    return Timing.of(rates), _medians(lines)


def _medians(lines: Sequence[dict[str, float]]) -> dict[str, float]:
    timed = (name for name in lines[0] if name.startswith("time/"))
    return {name: statistics.median(each[name] for each in lines) for name in timed}


def _steps(trainer: Trainer, count: int) -> list[dict[str, float]]:
    return [
        trainer.update(trainer.advantages(trainer.score(trainer.rollout()))) for _ in range(count)
    ]
