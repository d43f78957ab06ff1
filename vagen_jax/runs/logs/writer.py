"""Writes a run's metrics, episodes and judgements as it goes. Only the leading host writes."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from vagen_jax.config.schema import Config
from vagen_jax.errors import printable
from vagen_jax.rollout.record.batch import Batch
from vagen_jax.rollout.record.history import History
from vagen_jax.runs.files import write_atomically
from vagen_jax.runs.folder import RunFolder
from vagen_jax.runs.logs.episodes import as_lines, episode_records, judgement_lines
from vagen_jax.runs.logs.metrics import append_step, keep_steps_before
from vagen_jax.runs.logs.trackers import Log, trackers
from vagen_jax.runtime import hosts

_LARGEST_ERROR_LOG = 2**20


@dataclass(frozen=True)
class Logger:
    """Logs each step to the run folder and to any trackers."""

    config: Config
    run: RunFolder
    track: Log | None  # None on all hosts but the first.

    def log(self, metrics: Mapping[str, float], batches: Mapping[str, Batch]) -> None:
        """Logs a step, with its `train` and any `val` batch. A failure to write stops all hosts."""
        hosts.together(partial(self._write, dict(metrics), batches))

    def _write(self, metrics: dict[str, float], batches: Mapping[str, Batch]) -> None:
        if self.track is None:
            return
        run, detailed, shown = self.run, self.config.val.detailed_episodes, {}
        step = int(metrics.pop("step"))
        for split, batch in batches.items():
            keep_tracebacks(run, [*batch.histories, *batch.dropped])
            if self.config.judge.log:
                run.judgements.mkdir(exist_ok=True)
                file = run.judgements / f"{split}_{step:06d}.jsonl"
                write_atomically(file, judgement_lines(batch))
        if "val" in batches:
            shown["val"] = self._write_episodes(run.validation_file(step), batches["val"])
            if detailed:
                first_few = batches["train"].select(slice(detailed))
                shown["train"] = self._write_episodes(run.training_file(step), first_few)
        append_step(run.metrics_file, step, metrics)
        self.track(step, metrics, shown if detailed else {})
        run.publish()

    def _write_episodes(self, file: Path, batch: Batch) -> list[dict[str, Any]]:
        """Writes a batch's episodes, and returns the records of the detailed ones."""
        detailed = self.config.val.detailed_episodes
        records = episode_records(batch, detailed)
        write_atomically(file, as_lines(records))
        return records[:detailed]


@contextmanager
def open_logger(config: Config, run: RunFolder, first_step: int) -> Iterator[Logger]:
    """Opens a run's logs, and drops what they hold from `first_step` on, which is to be redone."""

    def start() -> Log:
        keep_steps_before(run.metrics_file, first_step, bool(run.saved_steps()))
        run.write_config(config)
        return stack.enter_context(trackers(config, run, first_step))

    with ExitStack() as stack:
        yield Logger(config, run, hosts.together(lambda: start() if hosts.is_leader() else None))


def keep_tracebacks(run: RunFolder, histories: Sequence[History]) -> str:
    """Adds new tracebacks to the error log, until that is large. Returns a clause on where."""
    failed, file = [history for history in histories if history.traceback], run.error_log
    kept = file.read_bytes() if failed and file.exists() else b""
    for history in failed:
        text = printable(history.traceback).encode()
        if text not in kept and len(kept) < _LARGEST_ERROR_LOG:
            heading = printable(f"{history.source}, seed {history.log_fields()[0]['seed']}:\n")
            entry = heading.encode() + text + b"\n"
            with file.open("ab") as stream:
                stream.write(entry)
            kept += entry
    return f"; {run}/{file.name} has the traceback" * bool(failed)
