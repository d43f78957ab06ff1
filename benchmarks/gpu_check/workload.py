"""How the timed parts describe their work and their timings, so that they can be compared."""

from collections.abc import Callable

from vagen_jax.benchmarks.timing import Timing, seconds_of
from vagen_jax.collectors.device import DeviceJob

ROUNDS = 3


def work_of(job: DeviceJob) -> dict[str, int]:
    """Random weights never win or stop, so every episode takes all its turns and tokens."""
    config = job.config
    return {
        "episodes": config.train.batch_size,
        "turns": config.rollout.max_turns,
        "reply_tokens": config.rollout.max_reply_tokens,
        "system_prompt_tokens": len(job.dialogue.prefix),
        "frame_tokens": job.dialogue.frame_tokens,
        "layers": job.model_config.decoder.layers,
        "width": job.model_config.decoder.width,
        "lora_rank": config.model.lora_rank,
    }


def spread(values: list[float]) -> dict[str, float]:
    timing = Timing.of(values)
    return {"median": timing.median, "low": timing.low, "high": timing.high}


def timed(work: Callable[[], object]) -> dict[str, float]:
    """Returns the seconds that `work` takes. The caller has warmed it up."""
    return spread([seconds_of(work) for _ in range(ROUNDS)])
