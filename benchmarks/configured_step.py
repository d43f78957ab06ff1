"""The time of a whole step of RL under a config."""

import time
from collections.abc import Iterator

import jax

from vagen_jax.benchmarks.results import Row
from vagen_jax.benchmarks.timing import Timing
from vagen_jax.config.schema import Config
from vagen_jax.training.trainer import Trainer

_STEPS = 3
_FIGURES = {
    "step_seconds": ("Step", "s"),
    "rollout_seconds": ("Rollout", "s"),
    "update_seconds": ("Update", "s"),
    "padding_share": ("Padding", "share of tokens"),
    "tokens_per_second": ("Tokens", "tokens/s"),
    "generated_tokens_per_second": ("Generated tokens", "tokens/s"),
    "tflops": ("Useful arithmetic", "TFLOP/s"),
    "mfu": ("MFU", "share of peak"),
    "peak_memory_gib": ("Peak memory", "GiB"),
}


def measure_step(config: Config) -> Iterator[Row]:
    """Medians over a few steps, after one that compiles."""
    trainer = Trainer(config.changed(cold_start={"steps": 0, "run": None, "data": None}))
    _, card = trainer.state, jax.devices()[0].device_kind
    began, history = time.perf_counter(), []
    for step in range(_STEPS + 1):
        history.append(trainer.update(trainer.advantages(trainer.score(trainer.rollout()))))
        if step == 0:
            first = Timing.of([time.perf_counter() - began])
            yield Row(f"First step, with compilation ({card})", first, "s")
    for key, (name, unit) in _FIGURES.items():
        if f"time/{key}" in history[0]:
            figures = Timing.of([each[f"time/{key}"] for each in history[1:]])
            yield Row(f"{name} ({card})", figures._replace(peak_gib=0.0), unit)
