"""The `Trainer`, which runs a config from Python and behind `vagen-jax train`."""

import os
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from functools import partial
from typing import Any, Self

import jax
import numpy as np

from vagen_jax.collectors.collector import Collector
from vagen_jax.collectors.opening import open_collector, with_what_compiles
from vagen_jax.config.schema import Config
from vagen_jax.errors import EnvironmentsFailed, InputError, StepFailed, Stopped, TrainingError
from vagen_jax.evaluation.intervals import success_figures
from vagen_jax.evaluation.validation import Validation
from vagen_jax.export.adapter import adapter_settings
from vagen_jax.export.card import Trained
from vagen_jax.export.folder import export_policy
from vagen_jax.inference import ChatPolicy
from vagen_jax.inputs import plugins
from vagen_jax.inputs.files import local_path
from vagen_jax.inputs.redaction import kind_of
from vagen_jax.rewards.run_judge import about_judge, open_run_judge
from vagen_jax.rollout.record.batch import Batch
from vagen_jax.runs import ownership
from vagen_jax.runs.folder import RunFolder
from vagen_jax.runs.inherited import inherited_model, with_inherited_defaults
from vagen_jax.runs.logs.trackers import check_trackers
from vagen_jax.runtime import hosts
from vagen_jax.runtime.compilation import keep_compiled_programs
from vagen_jax.runtime.progress import progress, say
from vagen_jax.runtime.signals import signals_deferred
from vagen_jax.training import messages
from vagen_jax.training import step as stages
from vagen_jax.training.cold_start.chats import with_format_of_chats
from vagen_jax.training.cold_start.start import ColdStart
from vagen_jax.training.distillation.teacher import Teacher
from vagen_jax.training.learner.passes import Learner
from vagen_jax.training.metrics import step_metrics
from vagen_jax.training.recorder import Recorder, check_needs_no_folder, open_recorder
from vagen_jax.training.reporting import Reporter
from vagen_jax.training.rollouts import Rollouts
from vagen_jax.training.run_state import RunState
from vagen_jax.training.self_imitation import check_self_imitation
from vagen_jax.training.state import ActorCritic

Callback = Callable[[dict[str, float]], object]


class Trainer:
    """Trains a policy as a config says.

    `fit` does the whole run, and resumes it if the run folder has a checkpoint:

        trainer = Trainer(load_config("sokoban", "train.steps=100"), run_dir="runs/first")
        trainer.fit()

    A step can also be taken stage by stage, to the same bits:

        batch = trainer.rollout()
        batch = trainer.score(batch)
        batch = trainer.advantages(batch)
        metrics = trainer.update(batch)

    The weights are made when they are first needed: from the run folder's latest checkpoint, or
    else by any cold start. Only `fit` writes to the folder, and it stores earlier steps too.

    Args:
        config: From `load_config`.
        run_dir: A local folder or a gs:// URL. Without one, nothing is stored.
        callbacks: Functions that `fit` calls with each step's metrics.

    Raises:
        InputError: from any method, for bad input or a stage that is called out of turn.
        TrainingError: if training cannot go on.
    """

    def __init__(
        self,
        config: Config,
        run_dir: str | os.PathLike[str] | None = None,
        callbacks: Iterable[Callback] = (),
    ) -> None:
        self._callbacks = _checked_arguments(config, run_dir, callbacks)
        hosts.together(lambda: list(map(plugins.load, config.import_paths)))
        hosts.together(partial(check_trackers, config))
        keep_compiled_programs(config.runtime)
        with ExitStack() as stack:
            run = None
            if run_dir is not None:
                run = hosts.together(partial(RunFolder.at, os.fspath(run_dir)))
                stack.callback(run.close)
            config = hosts.together(
                partial(with_what_compiles, with_inherited_defaults(config, run))
            )
            if run is None or not hosts.on_leader(run.config_file.exists):
                config = hosts.together(partial(with_format_of_chats, config))
            if run is not None:
                hosts.on_leader(partial(ownership.check_can_claim, run, config))
            spec = hosts.together(partial(inherited_model, config, run))
            collector = stack.enter_context(closing(open_collector(config, spec)))
            self._rollouts = stack.enter_context(closing(Rollouts(collector)))
            self._set_up(config, run, collector)
            self._close = weakref.finalize(self, stack.pop_all().close)

    def _set_up(self, config: Config, run: RunFolder | None, collector: Collector) -> None:
        """Builds the parts, and checks all that can be checked before there are weights."""
        dialogue, model = collector.dialogue, collector.model
        self.config, self._run, self._collector, self._model = config, run, collector, model
        if config.hub.repo is not None and config.hub.adapter:
            adapter_settings(model.spec, model.config)
        self._judge = hosts.together(partial(open_run_judge, config, dialogue.env, model))
        self._learner = Learner.of(config, dialogue.distribution, model)
        cold_start = ColdStart(config, collector)
        self._about: dict[str, Any] = {"system_prompt": dialogue.system_prompt}
        self._about["judge"] = about_judge(config.judge, self._judge)
        # A run under way may have lost its source since.
        begun = run and hosts.on_leader(lambda: run.model.exists() and run.read_about())
        if not begun:
            hosts.together(cold_start.check)
            self._about["cold_start"] = cold_start.source
        self._teacher = Teacher.open(collector, begun.get("teacher") if begun else None)
        self._about["teacher"] = self._teacher and self._teacher.about
        check_self_imitation(config, collector)
        collector.check_training_levels()
        self._validation = Validation(config, collector.validation_levels(), self._judge)
        if run is not None:
            hosts.together(partial(ownership.check_judge, run, self._about["judge"]))
            say(f"run folder: {run}")
        messages.announce(config, collector, self._judge, self._teacher, self._validation)

        self._run_state = RunState(config, model, run, cold_start, self._teacher)
        self._reporter = Reporter(self._validation)
        self._is_fitting = False

    @property
    def step(self) -> int:
        """How many steps of RL have been taken."""
        return self._run_state.step

    @property
    def state(self) -> ActorCritic:
        """The models and their optimisers. An update uses up these arrays, so copy any to keep."""
        return self._run_state.state

    @property
    def policy(self) -> ChatPolicy:
        """The policy, to chat with. It always has this trainer's latest weights."""
        return ChatPolicy(lambda: self.state.actor.policy, self._model.spec, self._model.mesh)

    def fit(self) -> None:
        """Trains until `train.steps`, and validates, logs and saves on the way.

        Step 0 comes first, and only measures the policy. On Ctrl-C or SIGTERM the step under way
        is finished and saved, and `Stopped` is raised.
        """
        with self._fitting() as (recorder, advance):
            for step in range(self._run_state.next_step, self.config.train.steps + 1):
                with self._watching(recorder, step):
                    batch = self.rollout()
                    batch = self.score(batch)
                    batch = self.advantages(batch)
                    metrics = self.update(batch)
                self._end_step(recorder, batch, metrics)
                advance(step, f"success {metrics['train/success']:.2f}")

    def rollout(self) -> Batch:
        """Plays the next step's levels with the policy. Until an update, it plays the same ones."""
        self._check_is_open()
        self._run_state.check_gradients_were_finite()
        return self._rollouts.batch(self.state, self._run_state.next_step)

    def score(self, batch: Batch) -> Batch:
        """Returns the batch with all its rewards, and with the values and log-probs of before."""
        self._check_is_current(batch)
        scorers = self._judge, self._teacher, self._learner
        with self._rollouts.playing_ahead(self.state, batch.step):
            return stages.score(self.config, *scorers, self.state, batch)

    def advantages(self, batch: Batch) -> Batch:
        """Returns a scored batch with each token's advantage, in `batch.targets.advantages`."""
        self._check_is_current(batch)
        if batch.baselines is None:
            raise InputError("this batch is not scored; call batch = trainer.score(batch) first")
        return stages.advantages(self.config, batch)

    def update(self, batch: Batch) -> dict[str, float]:
        """Learns from a batch that has its advantages, and returns the step's metrics.

        Raises:
            StepFailed: if the judge failed too often, or the sampler and the learner disagree.
                Nothing is then learnt.
        """
        self._check_is_current(batch)
        if batch.targets is None:
            raise InputError(
                "this batch has no advantages; call batch = trainer.advantages(batch) first"
            )
        # An update gives the old weights' memory to the new, so Ctrl-C must wait for its end.
        with nullcontext() if self._is_fitting else signals_deferred():
            with self._rollouts.playing_ahead(self.state, batch.step):
                self._run_state.state, batch, losses, fault = stages.update(
                    self.config, self._learner, self.state, batch
                )
            self._run_state.next_step += fault is None
            metrics: dict[str, float] = {"step": batch.step}
            if fault is None and batch.step and self._run is not None:
                # The step is taken, even if a user's metric fails.
                self._run_state.unlogged.append(metrics)
            metrics |= step_metrics(self.config, self._learner, self._model.config, batch, losses)
            if fault is not None:
                raise StepFailed(fault, metrics, batch)
        return dict(metrics)

    def evaluate(self) -> dict[str, Any]:
        """Plays the validation levels.

        Returns:
            `success_rate`, its 95% `success_interval`, `n_episodes`, and all other `metrics`.
        """
        self._check_is_open()
        batch = self._validate()
        won = batch.trajectory.success[batch.trajectory.counted]
        summary = success_figures(np.asarray(won, float), np.arange(len(won)))
        return summary | {"metrics": self._validation.metrics(batch)}

    def export(
        self, out: str | os.PathLike[str], adapter: bool = False, dtype: str | None = None
    ) -> None:
        """Writes the policy as a Hugging Face folder, which `load_policy` and transformers open.

        Args:
            out: A new or empty folder.
            adapter: Write only the LoRA weights, as a PEFT adapter.
            dtype: `float32` or `bfloat16`. Without one, the weights are stored as they are sampled.
        """
        _check_is_path("out", out)
        if jax.process_count() > 1:
            raise InputError("on several hosts, export from the run folder with `vagen-jax export`")
        about = Trained(self.config, self._model.spec, self._about["system_prompt"], self.step)
        export_policy(lambda: self.state.actor.policy, about, local_path(out), adapter, dtype)

    def close(self) -> None:
        """Ends any environments that are running. Leaving a `with` block does it too."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def _fitting(self) -> Iterator[tuple[Recorder, Callable[[int, str], None]]]:
        """Opens the run for `fit`. Yields its recorder, and a function that shows progress."""
        self._check_is_open()
        if self._run is None:  # With nowhere to save it, a cold start need not defer Ctrl-C.
            check_needs_no_folder(self.config)
            _ = self.state
        run_state, last_step = self._run_state, self.config.train.steps
        with open_recorder(self.config, self._model, self._run, self._about) as recorder:
            run_state.check_folder_is_as_we_left_it(recorder)
            try:
                self._is_fitting = True
                run_state.catch_up(recorder, self._reporter)
                with progress("RL", self.step, last_step) as advance:
                    yield recorder, advance
            finally:
                self._is_fitting, run_state.next_step = False, max(run_state.next_step, 1)
                run_state.saved_step = recorder.latest_step()
            recorder.wait()
            if stopped_by := recorder.stop_signal():  # A caller may have more runs to start.
                raise Stopped(stopped_by, recorder.kept(self.step))

    @contextmanager
    def _watching(self, recorder: Recorder, step: int) -> Iterator[None]:
        """Profiles a step if the config says so, and ends the run in good order if it fails."""
        is_profiled = step == self.config.runtime.profile_step and hosts.is_leader()
        try:
            with (
                jax.profiler.trace(self._run.profile)
                if is_profiled and self._run
                else nullcontext()
            ):
                yield
        except (EnvironmentsFailed, StepFailed) as error:
            if isinstance(error, StepFailed):
                self._report(recorder, error.batch, error.metrics, validates=step == 0)
            recorder.give_up(self.state, step, error)

    def _end_step(self, recorder: Recorder, batch: Batch, metrics: dict[str, float]) -> None:
        """Validates, logs and saves a step, each if it is due."""
        step, is_last = batch.step, batch.step == self.config.train.steps
        self._report(recorder, batch, metrics, is_last or step % self.config.val.every == 0)
        self._run_state.check_gradients_were_finite(recorder)
        stopped_by = recorder.stop_signal()
        recorder.checkpoint(self.state, step, now=bool(stopped_by))
        for callback in self._callbacks:
            try:
                callback(dict(metrics))
            except OSError as error:  # It would pass for a failure to write to the run folder.
                raise TrainingError(f"a callback failed at step {step}: {error}") from error
        if stopped_by:
            raise Stopped(stopped_by, recorder.kept(step))
        if is_last and "val/success" not in metrics:
            raise TrainingError(f"{recorder.kept(step)} but not validated; use `evaluate`")

    def _report(
        self, recorder: Recorder, batch: Batch, metrics: dict[str, float], validates: bool
    ) -> None:
        self._reporter.report(recorder, batch, metrics, self._validate if validates else None)
        self._run_state.unlogged = []

    def _validate(self) -> Batch:
        return self._validation.play(self._rollouts.validation_player(self.state.actor.policy))

    def _check_is_open(self) -> None:
        if not self._close.alive:
            raise InputError("this Trainer is closed, and can play no more; make a new one")

    def _check_is_current(self, batch: Batch) -> None:
        if not isinstance(batch, Batch):
            raise InputError(f"expected the Batch from trainer.rollout(), not {kind_of(batch)}")
        if batch.dialogue is not self._collector.dialogue:
            raise InputError("this batch is another Trainer's; call batch = trainer.rollout()")
        if batch.step != self._run_state.next_step:
            raise InputError(
                f"this batch is of step {batch.step}, which has already updated the weights; call "
                "batch = trainer.rollout() for the next"
            )
        if batch.is_selection:
            raise InputError(
                "this is only a part of a batch, or in another order; to leave episodes out, use "
                "filter.name"
            )


def _checked_arguments(config: Any, run_dir: Any, callbacks: Any) -> list[Callback]:
    """Raises for an argument of the wrong type, and returns the callbacks as a list."""
    if not isinstance(config, Config):
        raise InputError(
            f'config should come from a call such as load_config("sokoban"), not {kind_of(config)}'
        )
    if run_dir is not None:
        _check_is_path("run_dir", run_dir)
    listed: list[Any] = list(callbacks) if isinstance(callbacks, Iterable) else [None]
    if not all(map(callable, listed)):
        raise InputError("callbacks should be a list of functions, as in callbacks=[print]")
    return listed


def _check_is_path(name: str, value: Any) -> None:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise InputError(f"{name} should be a folder's path, not {value!r:.40}")
