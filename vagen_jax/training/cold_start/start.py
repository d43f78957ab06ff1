"""Makes the policy that RL starts from. A cold start that is told to stop keeps its progress."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from vagen_jax.collectors.collector import Collector
from vagen_jax.config.schema import Config
from vagen_jax.errors import EnvironmentsFailed, InputError, Stopped, TrainingError
from vagen_jax.models.policy import Policy
from vagen_jax.rollout.sampling.distribution import Distribution
from vagen_jax.runs.checkpoints import CheckpointStore, is_checkpoint
from vagen_jax.runs.folder import RunFolder
from vagen_jax.runs.identity import changes
from vagen_jax.runs.logs.writer import keep_tracebacks
from vagen_jax.runtime import hosts
from vagen_jax.runtime.progress import progress, say
from vagen_jax.training.cold_start.chats import ChatDataset
from vagen_jax.training.cold_start.demonstrations import Demonstrations
from vagen_jax.training.learner.losses import LossWeights
from vagen_jax.training.learner.optimiser import StepSize, TrainState, new_train_state
from vagen_jax.training.learner.passes import Learner
from vagen_jax.training.learner.update import supervised_updates
from vagen_jax.training.state import optimiser_part


class ColdStart:
    """The first policy of a run: another run's, or the model after any supervised steps."""

    def __init__(self, config: Config, collector: Collector) -> None:
        self._config, self._collector, self._model = config, collector, collector.model

    def check(self) -> None:
        """Raises, before anything is written, if the cold start could not run."""
        if self._chats is not None and (warning := self._chats.warning()):
            say(f"warning: {warning}")
        if self.source is None and self._config.cold_start.steps:
            self._collector.check_demonstrations()

    @cached_property
    def source(self) -> dict[str, Any] | None:
        """What tells the other run or the chat file from a later one at the same path."""
        if self._config.cold_start.run is not None:
            with self._other_run() as other:
                return {"step": other.checkpoint_step()}
        return None if self._chats is None else {"sha256": self._chats.digest}

    def policy(
        self, run: RunFolder | None = None, stop_signal: Callable[[], int | None] | None = None
    ) -> Policy:
        """Returns the first policy.

        A cold start resumes from what `run` holds. Only with a `stop_signal` is it saved there if
        it must stop.
        """
        config, model = self._config.cold_start, self._model
        if run is not None:
            hosts.on_leader(partial(self._check_source_is_unchanged, run))
        if config.run is not None:
            with self._other_run() as other:
                policy, step = other.read_policy(model.spec, model.config, model.mesh)
            say(f"starting from step {step} of {config.run}")
            return policy
        policy = model.initial_policy(self._config.seed)
        if not config.steps:
            return policy
        beta2 = self._config.train.adam_beta2
        state, done = _resumed(
            new_train_state(policy, config.optimiser, model.mesh, beta2=beta2), run
        )
        updates = self.updates(state, done + 1)
        try:
            with progress("cold start", done, config.steps) as advance:
                for done, state, loss in updates:
                    advance(done, f"loss {loss:.3f}")
                    if run and stop_signal and (stopped_by := stop_signal()):
                        raise Stopped(stopped_by, _save(run, state, done))
        except EnvironmentsFailed as error:
            if run is None or stop_signal is None:
                raise
            keep_tracebacks(run, error.histories)
            saved = _save(run, state, done)
            raise TrainingError(f"{error}; {saved}, and the same command resumes") from None
        return state.policy

    def updates(self, state: TrainState, first: int) -> Iterator[tuple[int, TrainState, float]]:
        """Takes the supervised steps from `first` on, and yields each one's state and loss."""
        config, settings = self._config, self._config.cold_start
        # Without the grammar, so that the format is learnt and not only enforced.
        distribution = self._collector.dialogue.distribution
        if config.rollout.has_grammar or config.rollout.temperature != 1:
            distribution = Distribution(distribution.banned)
        learner = Learner.of(config, distribution, self._model)
        chats = hosts.together(lambda: self._chats)
        data = (
            partial(chats.minibatch, learner)
            if chats
            else Demonstrations(config, self._collector, learner)
        )
        value = 0.0 if config.algorithm.uses_groups else settings.value_coef
        peak = StepSize.of(config.train, settings.learning_rate)
        return supervised_updates(
            learner,
            state,
            data,
            LossWeights(value=value, sft=1.0),
            # A boost is meant for RL's far smaller rates.
            peak._replace(value_head_scale=min(peak.value_head_scale, 1.0)),
            range(first, settings.steps + 1),
            config.train.max_skipped_updates,
            "cold_start.learning_rate",
        )

    def _check_source_is_unchanged(self, run: RunFolder) -> None:
        if run.model.exists() and self.source != run.read_about().get("cold_start"):
            config = self._config.cold_start
            raise InputError(
                f"{config.run or config.data} has changed since this run began; put it back, or "
                "use another --run-dir"
            )

    @cached_property
    def _chats(self) -> ChatDataset | None:
        path = self._config.cold_start.data
        return (
            None
            if path is None
            else ChatDataset(self._config, self._collector.dialogue, Path(path))
        )

    @contextmanager
    def _other_run(self) -> Iterator[RunFolder]:
        """Opens `cold_start.run`. It saved only what it trained, so the rest must be like ours."""
        with closing(RunFolder.at(str(self._config.cold_start.run))) as other:
            free = ["model.critic", "model.dtype"]
            free += ["model.quantize"] * (not self._config.model.lora_rank)
            for key, theirs, ours in changes(other.read_config(), self._config):
                if key.startswith("model.") and key not in free:
                    raise InputError(f"cold_start.run has {key}={theirs!r}, and this run {ours!r}")
            both = other.require_model().weights, self._model.spec.weights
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


def _save(run: RunFolder, state: TrainState, step: int) -> str:
    with CheckpointStore(run.cold_start, keep=1) as store:
        if store.latest_step() != step:
            store.save(step, _parts(state))
    return f"step {step} of the cold start is saved"


def _resumed(state: TrainState, run: RunFolder | None) -> tuple[TrainState, int]:
    if run is None or not hosts.on_leader(run.cold_start.exists):
        return state, 0
    with CheckpointStore(run.cold_start) as store:
        if (step := store.latest_step()) is None:
            return state, 0
        parts = store.restore(step, _parts(state))
    say(f"resuming the cold start after step {step}")
    return replace(state, weights=parts["policy"], **parts["optimiser"]), step


def _parts(state: TrainState) -> dict[str, object]:
    return {"policy": state.weights, "optimiser": optimiser_part(state)}
