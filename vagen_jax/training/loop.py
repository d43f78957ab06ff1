"""A training run from start, or from its last checkpoint, to end."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NoReturn

from vagen_jax import hosts, plugins
from vagen_jax.checkpoint.run_folder import RunFolder
from vagen_jax.checkpoint.store import CheckpointStore
from vagen_jax.config.schema import Config
from vagen_jax.errors import EnvironmentsFailed, Stopped, TrainingError
from vagen_jax.evaluation.validation import Validation
from vagen_jax.export.upload import check_upload, upload_checkpoint
from vagen_jax.training.announce import announce, announce_judge, say_trained, say_validated
from vagen_jax.training.drivers import prepare_job
from vagen_jax.training.job import Job
from vagen_jax.training.metrics_log import metrics_log
from vagen_jax.training.performance import profiled
from vagen_jax.training.progress import progress, say
from vagen_jax.training.records import Records
from vagen_jax.training.rewards import Judged
from vagen_jax.training.start import Start, forget_cold_start
from vagen_jax.training.state import TrainState, checkpoint_parts, saved_state
from vagen_jax.training.step import train_step
from vagen_jax.training.stopping import stop_requests


def train(config: Config, run_dir: Path | str) -> None:
    hosts.together(lambda: list(map(plugins.load, config.import_paths)))
    run = hosts.together(partial(RunFolder.at, run_dir))
    with ExitStack() as stack:
        stack.callback(run.close)
        hosts.on_leader(lambda: stack.enter_context(run.claim(config)))
        job = hosts.together(lambda: prepare_job(config, run.read_model()))
        stack.callback(job.close)
        hosts.on_leader(partial(check_upload, config.hub, job.model, job.model_config))
        job = job.with_checked_kernel()
        start = Start(job, run)
        source = hosts.together(start.check)
        job.check_training_levels()
        validation, about_judge = Validation(job), job.about_judge()
        hosts.together(partial(run.check_judge, about_judge))
        announce(job, run, validation)
        announce_judge(job)
        try:
            prompt = job.dialogue.system_prompt
            hosts.on_leader(partial(run.start, config, job.model, prompt, about_judge, source))
            hosts.together(run.check_is_shared)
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

        def open_records() -> Records:
            if not hosts.is_leader():
                return Records(job, run, lambda step, metrics: None)
            log = stack.enter_context(metrics_log(config, run, first_step))
            run.write_config(config)
            return Records(job, run, log)

        records = hosts.together(open_records)
        state = state or start.state(stop_signal)
        _learn(records, store, validation, state, first_step, stop_signal)


def _learn(
    records: Records,
    store: CheckpointStore,
    validation: Validation,
    state: TrainState,
    first_step: int,
    stop_signal: Callable[[], int | None],
) -> None:
    job, run = records.job, records.run
    config, last_step = job.config, job.config.train.steps

    def save(step: int) -> None:
        if store.latest_step() != step:
            hosts.on_leader(run.check_still_ours)
            store.save(step, checkpoint_parts(job, state))

    def give_up(step: int, cause: str) -> NoReturn:
        """The step learnt nothing, so resuming plays it again."""
        save(max(step - 1, 0))
        raise TrainingError(
            f"at step {step} {cause}; step {store.latest_step()} is saved, and the same command "
            "resumes from it"
        )

    with progress("RL", max(first_step - 1, 0), last_step) as advance:
        for step in range(first_step, last_step + 1):
            is_profiled = step == config.runtime.profile_step and hosts.is_leader()
            try:
                with profiled(is_profiled, run.profile):
                    state, metrics, judged, judge_failed = train_step(job, state, step)
            except EnvironmentsFailed as error:
                give_up(step, str(error))
            validating, validated = step % config.val.every == 0 or step == last_step, None
            say_trained(job.dialogue, step, judged, in_full=validating or step == first_step)
            if validating and not (step and judge_failed):
                validated, figures = _validate(job, validation, state, step)
                metrics |= {f"val/{name}": value for name, value in figures.items()}
            records.write(step, metrics, judged, validated)

            if judge_failed:
                limit = f"judge.max_failure_rate={config.judge.max_failure_rate}"
                give_up(step, f"{judged.failure_warning()}, which is above {limit}")
            if state.skipped >= config.train.max_skipped_updates:
                raise TrainingError(
                    f"{state.skipped} updates in a row had gradients that were not finite, "
                    f"by step {step}; the last healthy checkpoint is step {store.latest_step()}"
                )
            uploading, stopped_by = config.hub.is_due(step, last_step), stop_signal()
            if uploading or stopped_by or step % config.train.save_every == 0 or step == last_step:
                save(step)
            if step == 0:
                forget_cold_start(run, store)
            if uploading:
                store.wait()
                say(hosts.on_leader(partial(upload_checkpoint, config.hub, run, step)))
            if stopped_by:
                raise Stopped(stopped_by, f"step {step} is saved")
            if step == last_step and validated is None:
                raise TrainingError(f"step {step} is saved but not validated; use `evaluate`")
            advance(step, f"success {metrics['train/success']:.2f}")


def _validate(
    job: Job, validation: Validation, state: TrainState, step: int
) -> tuple[Judged | None, dict[str, float]]:
    """If the environments are down, the next step finds that out too, and saves this one."""
    try:
        validated = validation.play(job.validation_player(state.actor.policy))
    except EnvironmentsFailed as error:
        say(f"warning: step {step} has no validation, since {error}")
        return None, {}
    figures = validation.metrics(validated)
    say_validated(step, figures, validated)
    return validated, figures
