"""What `Trainer.fit` keeps of a run: its logs, its checkpoints and its uploads."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NoReturn

from vagen_jax.config.schema import Config
from vagen_jax.errors import EnvironmentsFailed, InputError, TrainingError
from vagen_jax.export.upload import open_repo, upload_checkpoint
from vagen_jax.rollout.record.batch import Batch
from vagen_jax.runs import ownership
from vagen_jax.runs.checkpoints import CheckpointStore
from vagen_jax.runs.disk_space import check_disk_space
from vagen_jax.runs.folder import RunFolder
from vagen_jax.runs.logs.writer import keep_tracebacks, open_logger
from vagen_jax.runtime import hosts
from vagen_jax.runtime.placement import ShardedModel
from vagen_jax.runtime.progress import say
from vagen_jax.runtime.signals import stop_requests
from vagen_jax.training.cold_start.start import forget_cold_start
from vagen_jax.training.state import ActorCritic, checkpoint_bytes, checkpoint_parts


class Recorder:
    """The recorder of a run that has no folder, and so keeps nothing."""

    def __init__(self, stop_signal: Callable[[], int | None]) -> None:
        self.stop_signal, self.first_step = stop_signal, 0

    def latest_step(self) -> int | None:
        """Returns the step of the latest checkpoint, if there is one."""
        return None

    def wait(self) -> None:
        """Waits for a save that is under way."""

    def begin(self, first_step: int) -> None:
        """Opens the logs, for the steps from `first_step` on."""
        self.first_step = first_step

    def log(self, metrics: Mapping[str, float], batches: Mapping[str, Batch]) -> None:
        """Logs a step, with its `train` and any `val` batch."""

    def checkpoint(self, state: ActorCritic, step: int, now: bool = False) -> None:
        """Saves and uploads a step if that is due."""

    def kept(self, step: int) -> str:
        """Says what became of the last step before a stop."""
        return f"step {step} is done"

    def explain(self, error: TrainingError) -> str:
        """Returns an error's message, and says where to find any environment's traceback."""
        return str(error)

    def give_up(self, state: ActorCritic, step: int, error: TrainingError) -> NoReturn:
        """Ends the run at a step that learnt nothing, so that resuming plays it again."""
        raise error


class FolderRecorder(Recorder):
    """Records a run in its folder."""

    def __init__(
        self, config: Config, model: ShardedModel, run: RunFolder, stack: ExitStack
    ) -> None:
        # First in and so last out: a signal must not cut short a save that is still under way.
        super().__init__(stack.enter_context(stop_requests()))
        self._config, self._model, self._run, self._stack = config, model, run, stack
        keep = config.train.keep_checkpoints
        self.store = stack.enter_context(CheckpointStore(run.checkpoints, keep))

    def latest_step(self) -> int | None:
        return self.store.latest_step()

    def wait(self) -> None:
        self.store.wait()

    def begin(self, first_step: int) -> None:
        super().begin(first_step)
        self._logger = self._stack.enter_context(open_logger(self._config, self._run, first_step))

    def log(self, metrics: Mapping[str, float], batches: Mapping[str, Batch]) -> None:
        self._logger.log(metrics, batches)

    def checkpoint(self, state: ActorCritic, step: int, now: bool = False) -> None:
        train, hub = self._config.train, self._config.hub
        uploading = hub.is_due(step, train.steps)
        if now or uploading or step % train.save_every == 0 or step == train.steps:
            self._save(state, step)
        if uploading:
            self.store.wait()
            say(hosts.on_leader(partial(upload_checkpoint, hub, self._run, step)))

    def kept(self, step: int) -> str:
        return f"step {step} is saved"

    def explain(self, error: TrainingError) -> str:
        histories = error.histories if isinstance(error, EnvironmentsFailed) else ()
        return f"{error}{keep_tracebacks(self._run, histories)}"

    def give_up(self, state: ActorCritic, step: int, error: TrainingError) -> NoReturn:
        cause = self.explain(error)
        self._save(state, max(step - 1, 0))
        raise TrainingError(
            f"at step {step} {cause}; step {self.store.latest_step()} is saved, and the same "
            "command resumes from it"
        ) from None

    def _save(self, state: ActorCritic, step: int) -> None:
        if (latest := self.store.latest_step()) != step:
            hosts.on_leader(partial(ownership.check_still_ours, self._run))
            self.store.save(step, checkpoint_parts(self._config, self._model, state))
        if not latest:
            forget_cold_start(self._run, self.store)


@contextmanager
def open_recorder(
    config: Config, model: ShardedModel, run: RunFolder | None, about: Mapping[str, Any]
) -> Iterator[Recorder]:
    """Takes the run folder, if there is one, and turns signals into requests to stop.

    Args:
        about: What a new folder's `run.json` says of its `system_prompt`, `judge`, `cold_start`
            and `teacher`.
    """
    with ExitStack() as stack:
        if run is None:
            yield Recorder(stack.enter_context(stop_requests()))
            return
        hosts.on_leader(lambda: stack.enter_context(ownership.claim(run, config)))
        if config.hub.repo is not None:  # A run should not learn at its end that it cannot upload.
            hosts.on_leader(partial(open_repo, config.hub.repo, config.hub.private))
        size = checkpoint_bytes(config, model)
        say(hosts.on_leader(partial(check_disk_space, run, config, model.spec, size)))
        try:
            hosts.on_leader(partial(ownership.start, run, config, model.spec, **about))
            hosts.together(partial(ownership.check_is_shared, run))
            with ExitStack() as writing:
                yield FolderRecorder(config, model, run, writing)
        except OSError as error:
            raise TrainingError(
                f"cannot write to {run}: {error.strerror or error}; any checkpoint there is "
                "whole, and the same command resumes from it"
            ) from None


def check_needs_no_folder(config: Config) -> None:
    """Raises if the config asks for something that only a run folder can hold."""
    asked = {
        "wandb.project": config.wandb.project,
        "tensorboard.enabled": config.tensorboard.enabled,
        "hub.repo": config.hub.repo,
        "judge.log": config.judge.log,
        "runtime.profile_step": config.runtime.profile_step is not None,
    }
    for key in filter(asked.get, asked):
        raise InputError(f"{key} needs a run folder; give the Trainer a run_dir")
