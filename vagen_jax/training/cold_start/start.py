"""The state of step 0. A cold start that is told to stop is kept until that step is saved."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from vagen_jax.collectors.collector import Job
from vagen_jax.errors import EnvironmentsFailed, InputError, Stopped, TrainingError
from vagen_jax.models.parameters import with_weights
from vagen_jax.models.policy import Policy
from vagen_jax.runs.checkpoints import CheckpointStore, is_checkpoint
from vagen_jax.runs.folder import RunFolder
from vagen_jax.runs.identity import changes
from vagen_jax.runs.logs.episodes import keep_tracebacks
from vagen_jax.runtime import hosts
from vagen_jax.runtime.progress import progress, say
from vagen_jax.training.cold_start.demonstrations import cold_start
from vagen_jax.training.cold_start.sft_data import ChatLessons
from vagen_jax.training.learner.optimiser import Learner, new_learner
from vagen_jax.training.state import TrainState, first_state, optimiser_part


class Start:
    def __init__(self, job: Job, run: RunFolder) -> None:
        self._job, self._run, self._config = job, run, job.config.cold_start

    def check(self) -> dict[str, Any] | None:
        """Before anything is written. A run that is under way may have lost its source since."""
        if self._run.model.exists():
            return None
        if self._chats is not None and (warning := self._chats.warning()):
            say(f"warning: {warning}")
        if self._source is None and self._config.steps:
            self._job.check_demonstrations()
        return self._source

    def state(self, stop_signal: Callable[[], int | None]) -> TrainState:
        hosts.on_leader(self._check_source_is_unchanged)
        job, config = self._job, self._config
        if config.run is not None:
            with self._other_run() as other:
                policy, step = other.read_policy(job.model, job.model_config, job.mesh)
            say(f"starting from step {step} of {config.run}")
            return first_state(job, policy)
        return first_state(job, self._taught(stop_signal) if config.steps else job.initial_policy())

    def _check_source_is_unchanged(self) -> None:
        if self._source != self._run.read_about().get("cold_start"):
            raise InputError(
                f"{self._config.run or self._config.data} has changed since this run began; put "
                "it back, or use another --run-dir"
            )

    @cached_property
    def _source(self) -> dict[str, Any] | None:
        """What the config's path leaves unsaid."""
        if self._config.run is not None:
            with self._other_run() as other:
                return {"step": other.checkpoint_step()}
        return None if self._chats is None else {"sha256": self._chats.digest}

    @cached_property
    def _chats(self) -> ChatLessons | None:
        data = self._config.data
        return None if data is None else ChatLessons(self._job, Path(data))

    def _taught(self, stop_signal: Callable[[], int | None]) -> Policy:
        job, run, config = self._job, self._run, self._config
        teach = hosts.together(lambda: self._chats.teach if self._chats else None)
        beta2 = job.config.train.adam_beta2
        learner, done = _resumed(
            new_learner(job.initial_policy(), config.optimiser, job.mesh, beta2=beta2), run
        )

        def saved() -> str:
            with CheckpointStore(run.cold_start, keep=1) as store:
                if store.latest_step() != done:
                    store.save(done, _parts(learner))
            return f"step {done} of the cold start is saved"

        try:
            with progress("cold start", done, config.steps) as advance:
                for done, learner, loss in cold_start(job, learner, done + 1, teach):  # noqa: B007, B020
                    advance(done, f"loss {loss:.3f}")
                    if stopped_by := stop_signal():
                        raise Stopped(stopped_by, saved())
        except EnvironmentsFailed as error:
            keep_tracebacks(run.error_log, error.episodes)
            raise TrainingError(f"{error}; {saved()}, and the same command resumes") from None
        return learner.policy

    @contextmanager
    def _other_run(self) -> Iterator[RunFolder]:
        """Its checkpoints hold only what it trained, so the rest must be the same as ours."""
        with closing(RunFolder.at(str(self._config.run))) as other:
            for key, theirs, ours in changes(other.read_config(), self._job.config):
                if key.startswith("model.") and key not in ("model.critic", "model.dtype"):
                    raise InputError(f"cold_start.run has {key}={theirs!r}, and this run {ours!r}")
            both = other.require_model().weights, self._job.model.weights
            if len({each and each.fingerprint() for each in both}) > 1:
                raise InputError("cold_start.run began from other weights than model.name now has")
            yield other


def forget_cold_start(run: RunFolder, store: CheckpointStore) -> None:
    """Deletes the cold start's checkpoint. Anything else in its folder is the user's."""

    def delete() -> None:
        for checkpoint in filter(is_checkpoint, run.cold_start.iterdir()):
            checkpoint.rmtree()
        if run.cold_start.exists() and not any(run.cold_start.iterdir()):
            run.cold_start.rmdir()

    if hosts.on_leader(run.cold_start.is_dir):
        store.wait()
        hosts.on_leader(delete)


def _resumed(learner: Learner, run: RunFolder) -> tuple[Learner, int]:
    if not hosts.on_leader(run.cold_start.exists):
        return learner, 0
    with CheckpointStore(run.cold_start) as store:
        if (step := store.latest_step()) is None:
            return learner, 0
        parts = store.restore(step, _parts(learner))
    say(f"resuming the cold start after step {step}")
    policy = with_weights(learner.policy, parts["policy"])
    return replace(learner, policy=policy, **parts["optimiser"]), step


def _parts(learner: Learner) -> dict[str, object]:
    return {"policy": learner.weights, "optimiser": optimiser_part(learner)}
