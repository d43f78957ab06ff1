"""`vagen-jax benchmark step --config`: the time of a whole step of RL under a config."""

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
    """Yields medians over a few steps of the untrained policy, after one step that compiles."""
    no_cold_start = {"steps": 0, "run": None, "data": None}
    config = config.changed(cold_start=no_cold_start, judge={"audit_samples": 0})
    device = jax.devices()[0].device_kind
    with Trainer(config) as trainer:

        def step() -> dict[str, float]:
            return trainer.update(trainer.advantages(trainer.score(trainer.rollout())))

        first = Timing.of([step()["time/step_seconds"]]).with_costs()
        yield Row(f"First step, with compilation ({device})", first, "s")
        history = [step() for _ in range(_STEPS)]
    for key, (name, unit) in _FIGURES.items():
        if f"time/{key}" in history[0]:
            timing = Timing.of([metrics[f"time/{key}"] for metrics in history])
            yield Row(f"{name} ({device})", timing, unit)
