"""The parts that ask whether a card computes the right thing. None of them is timed."""

import statistics
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from vagen_jax.benchmarks.gpu_check.parts import Size
from vagen_jax.benchmarks.gpu_check.stand_ins import gpu_small_config, key_for_path, save_stand_in
from vagen_jax.config.resolve import resolve
from vagen_jax.runs.folder import RunFolder
from vagen_jax.runs.logs.metrics import read_steps
from vagen_jax.runtime.verification.check import Check, Finding
from vagen_jax.runtime.verification.command import checks_of
from vagen_jax.training.trainer import Trainer

_VERIFIED_LAYERS = 4
_FLOAT32_GAP = 1e-4
_LEAST_SUCCESS, _LEAST_GAIN = 0.85, 0.25  # As the full test suite asks of a CPU.
# The preset cuts its batches up to suit a CPU. These keys change nothing that is learnt.
_IN_WHOLE_BATCHES = (
    "rollout.episodes_at_once=null",
    "train.microbatch_size=16",
    "train.length_buckets=1",
)


def verify(size: Size) -> Iterator[Finding]:
    """Makes the checks of `vagen-jax verify` on a few layers of the 3B model."""
    yield {"layers": _VERIFIED_LAYERS}
    with TemporaryDirectory() as folder:
        save_stand_in(size, _VERIFIED_LAYERS, Path(folder))
        model = key_for_path("model.name", Path(folder))
        yield from checks_of(
            gpu_small_config(size, model, *["model.attention=cudnn"] * size.is_rehearsal)
        )


def learn(size: Size) -> Iterator[Finding]:
    """Trains nano on Sokoban as `make train` does: a cold start and then RL, in float32."""
    config, _ = resolve("sokoban", "cpu", [*_IN_WHOLE_BATCHES, *size.nano_keys])
    with TemporaryDirectory() as folder:
        Trainer(config, folder).fit()
        lines = read_steps(RunFolder.at(folder).metrics_file)
    before, after = lines[0]["val/success"], lines[-1]["val/success"]
    gap = max(line["train/logprob_gap"] for line in lines)
    yield {
        "cold_start_steps": config.cold_start.steps,
        "rl_steps": lines[-1]["step"],
        "success_by_step": {n["step"]: n["val/success"] for n in lines if "val/success" in n},
        "median_step_seconds": statistics.median(line["time/step_seconds"] for line in lines),
        "logprob_gap": gap,
    }
    yield Check("float32 log-prob gap", gap < _FLOAT32_GAP, f"{gap:.1e} at most")
    detail = f"success went from {before:.2f} to {after:.2f}"
    if size.is_rehearsal:
        yield Check("nano learns Sokoban", None, f"{detail}; a rehearsal is too short to tell")
    else:
        has_learnt = after >= max(_LEAST_SUCCESS, before + _LEAST_GAIN)
        yield Check("nano learns Sokoban", has_learnt, detail)
