"""When a run saves, uploads and stops."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NoReturn

from vagen_jax.collectors.collector import Job
from vagen_jax.errors import Stopped, TrainingError
from vagen_jax.export.upload import upload_checkpoint
from vagen_jax.runs import ownership
from vagen_jax.runs.checkpoints import CheckpointStore
from vagen_jax.runs.folder import RunFolder
from vagen_jax.runtime import hosts
from vagen_jax.runtime.progress import say
from vagen_jax.training.cold_start.start import forget_cold_start
from vagen_jax.training.state import TrainState, checkpoint_parts


@dataclass(frozen=True)
class Keeper:
    job: Job
    run: RunFolder
    store: CheckpointStore
    stop_signal: Callable[[], int | None]

    def after_step(self, state: TrainState, step: int) -> None:
        train, hub = self.job.config.train, self.job.config.hub
        if state.skipped >= train.max_skipped_updates:
            raise TrainingError(
                f"{state.skipped} updates in a row had gradients that were not finite, "
                f"by step {step}; the last healthy checkpoint is step {self.store.latest_step()}"
            )
        uploading, stopped_by = hub.is_due(step, train.steps), self.stop_signal()
        if uploading or stopped_by or step % train.save_every == 0 or step == train.steps:
            self._save(state, step)
        if step == 0:
            forget_cold_start(self.run, self.store)
        if uploading:
            self.store.wait()
            say(hosts.on_leader(partial(upload_checkpoint, hub, self.run, step)))
        if stopped_by:
            raise Stopped(stopped_by, f"step {step} is saved")

    def give_up(self, state: TrainState, step: int, cause: str) -> NoReturn:
        """The step learnt nothing, so resuming plays it again."""
        self._save(state, max(step - 1, 0))
        raise TrainingError(
            f"at step {step} {cause}; step {self.store.latest_step()} is saved, and the same "
            "command resumes from it"
        )

    def _save(self, state: TrainState, step: int) -> None:
        if self.store.latest_step() != step:
            hosts.on_leader(partial(ownership.check_still_ours, self.run))
            self.store.save(step, checkpoint_parts(self.job, state))
