"""A training run from start, or from its last checkpoint, to end."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path

from vagen_jax.collectors.choice import prepare_job
from vagen_jax.collectors.collector import Job
from vagen_jax.config.schema import Config
from vagen_jax.errors import EnvironmentsFailed, Stopped, TrainingError
from vagen_jax.evaluation.validation import Validation
from vagen_jax.export.upload import check_upload
from vagen_jax.inputs import plugins
from vagen_jax.rewards.judged import Judged
from vagen_jax.runs import ownership
from vagen_jax.runs.checkpoints import CheckpointStore
from vagen_jax.runs.disk_space import check_disk_space
from vagen_jax.runs.folder import RunFolder
from vagen_jax.runs.logs.trackers import check_trackers
from vagen_jax.runs.logs.writer import Records, open_records
from vagen_jax.runtime import hosts
from vagen_jax.runtime.compilation import profiled
from vagen_jax.runtime.progress import progress, say
from vagen_jax.runtime.signals import stop_requests
from vagen_jax.training.announce import announce, announce_judge, say_trained, say_validated
from vagen_jax.training.checkpointer import Keeper
from vagen_jax.training.cold_start.start import Start
from vagen_jax.training.inherited import inherited_model, with_inherited_defaults
from vagen_jax.training.state import TrainState, checkpoint_bytes, saved_state
from vagen_jax.training.step import train_step


def train(config: Config, run_dir: Path | str) -> None:
    hosts.together(lambda: list(map(plugins.load, config.import_paths)))
    hosts.together(partial(check_trackers, config))
    run = hosts.together(partial(RunFolder.at, run_dir))
    with ExitStack() as stack:
        stack.callback(run.close)
        config = with_inherited_defaults(config, run)
        hosts.on_leader(lambda: stack.enter_context(ownership.claim(run, config)))
        job = hosts.together(lambda: prepare_job(config, inherited_model(config, run)))
        stack.callback(job.close)
        hosts.on_leader(partial(check_upload, config.hub, job.model, job.model_config))
        job = job.with_checked_kernel()
        start = Start(job, run)
        source = hosts.together(start.check)
        job.check_training_levels()
        validation, about_judge = Validation(job), job.about_judge()
        hosts.together(partial(ownership.check_judge, run, about_judge))
        announce(job, run, validation)
        size = checkpoint_bytes(job)
        say(hosts.on_leader(partial(check_disk_space, run, config, job.model, size)))
        announce_judge(job)
        try:
            about = job.dialogue.system_prompt, about_judge, source
            hosts.on_leader(partial(ownership.start, run, config, job.model, *about))
            hosts.together(partial(ownership.check_is_shared, run))
            _run(job, run, validation, start)
        except OSError as error:
            raise TrainingError(
                f"cannot write to {run}: {error.strerror or error}; any checkpoint there is "
                "whole, and the same command resumes from it"
            ) from None


def _run(job: Job, run: RunFolder, validation: Validation, start: Start) -> None:
    config = job.config
    with ExitStack() as stack:
        # First in and so last out: a signal must not cut short a save that is still under way.
        stop_signal = stack.enter_context(stop_requests())
        store = stack.enter_context(CheckpointStore(run.checkpoints, config.train.keep_checkpoints))
        saved = store.latest_step()
        # Step 0 learns nothing, so if it was saved without its measurements it is played again.
        is_unmeasured = saved == 0 and not hosts.on_leader(run.has_metrics)
        if saved is not None and saved >= config.train.steps and not is_unmeasured:
            say(f"this run has reached step {saved}; raise train.steps to go on")
            return
        # Nothing is rewritten until the checkpoint has proved readable.
        state = None if saved is None else saved_state(job, run, store, saved)
        first_step = 0 if saved is None or is_unmeasured else saved + 1
        if saved is not None:
            say(f"resuming after step {saved}")
        records = stack.enter_context(open_records(job, run, first_step))
        state = state or start.state(stop_signal)
        _learn(job, state, first_step, validation, records, Keeper(job, run, store, stop_signal))
        store.wait()
        if stopped_by := stop_signal():  # A caller may have more runs to start.
            raise Stopped(stopped_by, f"step {config.train.steps} is saved")


def _learn(
    job: Job,
    state: TrainState,
    first_step: int,
    validation: Validation,
    records: Records,
    keeper: Keeper,
) -> None:
    config, last_step = job.config, job.config.train.steps
    with progress("RL", max(first_step - 1, 0), last_step) as advance:
        for step in range(first_step, last_step + 1):
            is_profiled = step == config.runtime.profile_step and hosts.is_leader()
            try:
                with profiled(is_profiled, records.run.profile):
                    state, metrics, judged, fault = train_step(job, state, step)
            except EnvironmentsFailed as error:
                keeper.give_up(state, step, f"{error}{records.keep_tracebacks(error.episodes)}")

            validating, validated = step % config.val.every == 0 or step == last_step, None
            say_trained(job.dialogue, step, judged, in_full=validating or step == first_step)
            if validating and not (step and fault):
                validated, figures = _validate(job, validation, records, state, step)
                metrics |= {f"val/{name}": value for name, value in figures.items()}
            records.write(step, metrics, judged, validated)

            if fault:
                keeper.give_up(state, step, fault)
            keeper.after_step(state, step)
            if step == last_step and validated is None:
                raise TrainingError(f"step {step} is saved but not validated; use `evaluate`")
            advance(step, f"success {metrics['train/success']:.2f}")


def _validate(
    job: Job, validation: Validation, records: Records, state: TrainState, step: int
) -> tuple[Judged | None, dict[str, float]]:
    """If the environments are down, the next step finds that out too, and saves this one."""
    try:
        validated = validation.play(job.validation_player(state.actor.policy))
    except EnvironmentsFailed as error:
        where = records.keep_tracebacks(error.episodes)
        say(f"warning: step {step} has no validation, since {error}{where}")
        return None, {}
    figures = validation.metrics(validated)
    say_validated(step, figures, validated)
    return validated, figures
