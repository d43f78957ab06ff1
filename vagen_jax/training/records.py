"""What a run writes as it goes, checkpoints aside. Only the leading host writes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from vagen_jax import hosts
from vagen_jax.checkpoint.files import write_atomically
from vagen_jax.checkpoint.run_folder import RunFolder
from vagen_jax.evaluation.episode_log import episode_lines, read_successes
from vagen_jax.evaluation.metrics import paired_gain
from vagen_jax.training.job import Job
from vagen_jax.training.rewards import Judged


@dataclass(frozen=True)
class Records:
    job: Job
    run: RunFolder
    log: Callable[[int, Mapping[str, float]], None]

    def write(
        self, step: int, metrics: dict[str, float], trained: Judged, validated: Judged | None
    ) -> None:
        """All hosts call this, so that a failure to write stops them all."""

        def write() -> None:
            self._write_judgements("train", step, trained)
            gain = {} if validated is None else self._write_validation(step, validated)
            self.log(step, metrics | gain)
            self.run.publish()

        hosts.together(write if hosts.is_leader() else lambda: None)

    def _write_validation(self, step: int, judged: Judged) -> dict[str, float]:
        """Returns the gain since step 0."""
        run = self.run
        write_atomically(run.validation_file(step), episode_lines(self.job.dialogue, judged))
        self._write_judgements("val", step, judged)
        if not step or len(before := read_successes(run.validation_file(0))) != len(judged.f1):
            return {}
        if not (both := ~np.isnan(before) & judged.trajectory.counted).any():
            return {}
        gain = paired_gain(before[both], judged.trajectory.success[both])
        return dict(zip(("val/gain", "val/gain_low", "val/gain_high"), gain, strict=True))

    def _write_judgements(self, split: str, step: int, judged: Judged) -> None:
        if self.job.config.judge.log:
            self.run.judgements.mkdir(exist_ok=True)
            file = self.run.judgements / f"{split}_{step:06d}.jsonl"
            write_atomically(file, judged.judgement_lines())
