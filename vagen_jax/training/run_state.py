"""A trainer's weights and step, and how they are kept in line with its run folder."""

from functools import partial

import jax

from vagen_jax.config.schema import Config
from vagen_jax.errors import InputError, TrainingError
from vagen_jax.runs import ownership
from vagen_jax.runs.checkpoints import CheckpointStore
from vagen_jax.runs.folder import RunFolder
from vagen_jax.runtime import hosts
from vagen_jax.runtime.placement import ShardedModel
from vagen_jax.runtime.progress import say
from vagen_jax.training.cold_start.start import ColdStart
from vagen_jax.training.distillation.teacher import Teacher
from vagen_jax.training.recorder import Recorder
from vagen_jax.training.reporting import Reporter
from vagen_jax.training.state import ActorCritic, first_state, saved_state


class RunState:
    """How far a run has come, in memory and in its folder.

    The folder is ahead until its checkpoint is loaded, and behind after steps outside `fit`.
    """

    def __init__(
        self,
        config: Config,
        model: ShardedModel,
        run: RunFolder | None,
        cold_start: ColdStart,
        teacher: Teacher | None,
    ) -> None:
        self._config, self._model, self._run = config, model, run
        self._cold_start, self._teacher = cold_start, teacher
        self._state: ActorCritic | None = None
        self.saved_step = self._latest_checkpoint()
        self.next_step = (self.saved_step or 0) + 1
        self.unlogged: list[dict[str, float]] = []  # Of steps that the run folder lacks.

    @property
    def step(self) -> int:
        """How many steps of RL have been taken."""
        return max(self.next_step - 1, 0)

    @property
    def state(self) -> ActorCritic:
        """The models and their optimisers, which are loaded when they are first asked for."""
        state = self._state or self._load()
        if jax.tree.leaves(state.actor.policy.value_head)[0].is_deleted():
            raise TrainingError(
                "an update was cut short, and took the weights with it; make a new Trainer, which "
                "resumes from any checkpoint"
            )
        return state

    @state.setter
    def state(self, state: ActorCritic) -> None:
        self._state = state

    def check_folder_is_as_we_left_it(self, recorder: Recorder) -> None:
        """Raises if the folder is ahead. It may be behind, if the last save failed."""
        found, known = recorder.latest_step(), self.saved_step
        if self._state is not None and found is not None and (known is None or found > known):
            raise InputError(
                f"{self._run} has been trained by something else since this Trainer read it; make "
                "a new Trainer to go on from there"
            )

    def check_gradients_were_finite(self, recorder: Recorder | None = None) -> None:
        """Raises if too many updates in a row were skipped, and names the last good checkpoint."""
        if (skipped := self.state.skipped) >= self._config.train.max_skipped_updates:
            saved = recorder.latest_step() if recorder else self.saved_step
            raise TrainingError(
                f"{skipped} updates in a row had gradients that were not finite, "
                f"by step {self.step}"
                + f"; the last healthy checkpoint is step {saved}"
                * (saved is not None)
            )

    def catch_up(self, recorder: Recorder, reporter: Reporter) -> None:
        """Brings the weights and the run folder to the same step."""
        run, saved = self._run, recorder.latest_step()
        if self._state is None:
            self.next_step = (saved or 0) + 1
        # Step 0 learns nothing, so if it was saved without its measurements it is played again.
        is_measured = reporter.first_successes is not None
        if run is not None:
            is_measured = saved is not None and hosts.on_leader(run.has_metrics)
        needs_step_0 = self.step == 0 and not is_measured
        is_done = self.step >= self._config.train.steps and not needs_step_0
        if is_done and (run is None or saved == self.step):
            say(f"this run has reached step {self.step}; raise train.steps to go on")
            return
        if saved is not None:
            _ = self.state  # Nothing is rewritten until the checkpoint has proved readable.
        first_step = 0 if needs_step_0 else self.next_step - len(self.unlogged)
        recorder.begin(first_step)
        if self._state is None:
            self._load(recorder)
        if run is not None and first_step:
            reporter.recall(run)
        if self.unlogged or is_done:
            for metrics in self.unlogged:
                recorder.log(metrics, {})
            self.unlogged = []
            self.check_gradients_were_finite(recorder)
            recorder.checkpoint(self.state, self.step, now=True)
        self.next_step = 0 if needs_step_0 else self.next_step

    def _load(self, recorder: Recorder | None = None) -> ActorCritic:
        """Restores the run folder's latest checkpoint, or else makes the first policy."""
        config, model, run = self._config, self._model, self._run
        if run is not None:  # Another trainer may have taken the folder since this one was built.
            hosts.on_leader(partial(ownership.check_holds, run, config))
        _ = self._teacher and self._teacher.policy  # Its own run may yet prune that checkpoint.
        self.saved_step = saved = self._latest_checkpoint()
        if run is not None and saved is not None:
            with CheckpointStore(run.checkpoints) as store:
                self._state = saved_state(config, model, run, store, saved)
            say(f"resuming after step {saved}")
        else:
            stop_signal = recorder.stop_signal if run and recorder else None
            self._state = first_state(config, model.mesh, self._cold_start.policy(run, stop_signal))
        self.next_step = (saved or 0) + 1
        return self._state

    def _latest_checkpoint(self) -> int | None:
        run = self._run
        return hosts.on_leader(lambda: max(run.saved_steps(), default=None)) if run else None
