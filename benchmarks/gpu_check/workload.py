"""How the timed parts describe their work and their timings, so that they can be compared."""

from collections.abc import Callable

from vagen_jax.benchmarks.timing import Timing, seconds_of
from vagen_jax.collectors.device import DeviceCollector

ROUNDS = 3


def work_of(collector: DeviceCollector) -> dict[str, int]:
    """Random weights never win or stop, so every episode takes all its turns and tokens."""
    config = collector.config
    return {
        "episodes": config.train.batch_size,
        "turns": config.rollout.max_turns,
        "reply_tokens": config.rollout.max_reply_tokens,
        "system_prompt_tokens": len(collector.dialogue.prefix),
        "frame_tokens": collector.dialogue.frame_tokens,
        "layers": collector.model.config.decoder.layers,
        "width": collector.model.config.decoder.width,
        "lora_rank": config.model.lora_rank,
    }


def spread(values: list[float]) -> dict[str, float]:
    timing = Timing.of(values)
    return {"median": timing.median, "low": timing.low, "high": timing.high}


def timed(work: Callable[[], object]) -> dict[str, float]:
    """Returns the seconds that `work` takes. The caller has warmed it up."""
    return spread([seconds_of(work) for _ in range(ROUNDS)])
