"""What a run writes as it goes, checkpoints aside. Only the leading host writes."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from vagen_jax.collectors.collector import Job
from vagen_jax.evaluation.intervals import paired_gain
from vagen_jax.rewards.judged import Judged
from vagen_jax.rollout.host.episode import Episode
from vagen_jax.runs.files import write_atomically
from vagen_jax.runs.folder import RunFolder
from vagen_jax.runs.logs.episodes import as_lines, episode_records, keep_tracebacks, read_successes
from vagen_jax.runs.logs.metrics import append_step, keep_steps_before
from vagen_jax.runs.logs.trackers import Log, trackers
from vagen_jax.runtime import hosts
from vagen_jax.runtime.progress import say


@dataclass(frozen=True)
class Records:
    job: Job
    run: RunFolder
    track: Log | None  # None on all hosts but the first.

    def write(
        self, step: int, metrics: dict[str, float], trained: Judged, validated: Judged | None
    ) -> None:
        """All hosts call this, so that a failure to write stops them all."""
        hosts.together(partial(self._write, step, metrics, trained, validated))

    def keep_tracebacks(self, episodes: Sequence[Episode] | None) -> str:
        """Logs these episodes' tracebacks. If there are any, returns a clause that says where."""
        keep_tracebacks(self.run.error_log, episodes or ())
        has_any = any(episode.traceback for episode in episodes or ())
        return f"; {self.run}/{self.run.error_log.name} has the traceback" * has_any

    def _write(
        self,
        step: int,
        metrics: dict[str, float],
        trained: Judged,
        validated: Judged | None,
    ) -> None:
        if self.track is None:
            return
        run, detailed, shown = self.run, self.job.config.val.detailed_episodes, {}
        self._write_judgements("train", step, trained)
        self.keep_tracebacks(trained.episodes)
        if validated is not None:
            self.keep_tracebacks(validated.episodes)
            self._write_judgements("val", step, validated)
            shown["val"] = self._write_episodes(run.validation_file(step), validated)
            metrics = metrics | self._gain(step, validated)
            if detailed:
                first_few = trained.only(np.arange(len(trained.f1)) < detailed)
                shown["train"] = self._write_episodes(run.training_file(step), first_few)
        append_step(run.metrics_file, step, metrics)
        self.track(step, metrics, shown if detailed else {})
        run.publish()

    def _write_episodes(self, file: Path, judged: Judged) -> list[dict[str, Any]]:
        """Returns those that are detailed."""
        detailed = self.job.config.val.detailed_episodes
        records = episode_records(self.job.dialogue, judged, detailed)
        write_atomically(file, as_lines(records))
        return records[:detailed]

    def _gain(self, step: int, judged: Judged) -> dict[str, float]:
        """Since step 0."""
        if not step or len(before := read_successes(self.run.validation_file(0))) != len(judged.f1):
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


@contextmanager
def open_records(job: Job, run: RunFolder, first_step: int) -> Iterator[Records]:
    """What was logged from `first_step` on is about to be redone."""

    def start() -> Log:
        keep_steps_before(run.metrics_file, first_step)
        if first_step and not len(read_successes(run.validation_file(0))):
            say(f"note: {run.validation_file(0).name} is missing or damaged, so no gain is logged")
        run.write_config(job.config)
        return stack.enter_context(trackers(job.config, run, first_step))

    with ExitStack() as stack:
        yield Records(job, run, hosts.together(lambda: start() if hosts.is_leader() else None))
