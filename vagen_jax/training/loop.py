"""A training run from start, or from its last checkpoint, to end."""

from collections.abc import Callable, Mapping
from pathlib import Path

from vagen_jax.checkpoint.files import write_atomically
from vagen_jax.checkpoint.run_folder import RunFolder
from vagen_jax.checkpoint.store import CheckpointStore
from vagen_jax.config.schema import Config
from vagen_jax.envs_jax.levels import check_levels_exist
from vagen_jax.errors import TrainingError
from vagen_jax.evaluation.episode_log import episode_lines, read_successes
from vagen_jax.evaluation.metrics import paired_gain
from vagen_jax.evaluation.validation import Validation
from vagen_jax.export.upload import check_upload, upload_checkpoint
from vagen_jax.models.policy import Policy
from vagen_jax.training.announce import announce, announce_judge, format_warning
from vagen_jax.training.cold_start import check_lessons_fit, cold_start
from vagen_jax.training.job import Job
from vagen_jax.training.metrics_log import metrics_log
from vagen_jax.training.progress import progress, say
from vagen_jax.training.rewards import Judged
from vagen_jax.training.state import TrainState, checkpoint_parts, first_state, saved_state
from vagen_jax.training.step import train_step


def train(config: Config, run_dir: Path) -> None:
    run = RunFolder(run_dir)
    with run.claim(config):
        job = Job.prepare(config, run.read_model())
        check_lessons_fit(job)
        check_upload(config.hub, job.model, job.model_config)
        check_levels_exist(job.dialogue.env, "train")
        validation = Validation(job)
        run.check_judge(job.about_judge())
        announce(job, run, validation)
        announce_judge(job)
        run.start(config, job.model, job.dialogue.system_prompt, job.about_judge())

        with CheckpointStore(run.checkpoints, config.train.keep_checkpoints) as store:
            saved = store.latest_step()
            if saved is not None and saved >= config.train.steps:
                say(f"this run has reached step {saved}; raise train.steps to go on")
                return
            # Nothing is rewritten until the checkpoint has proved readable.
            resumed = [] if saved is None else [saved_state(job, run, store, saved)]
            first_step = 0 if saved is None else saved + 1
            if resumed:
                say(f"resuming after step {saved}")
            with metrics_log(config, run, first_step) as log:
                run.write_config(config)
                # Handed over, not kept: a name here would hold the first weights in memory.
                start = resumed.pop if resumed else lambda: _start(job)
                _learn(job, run, store, validation, log, start, first_step)


def _learn(
    job: Job,
    run: RunFolder,
    store: CheckpointStore,
    validation: Validation,
    log: Callable[[int, Mapping[str, float]], None],
    start: Callable[[], TrainState],
    first_step: int,
) -> None:
    config, last_step, state = job.config, job.config.train.steps, start()
    with progress("RL", max(first_step - 1, 0), last_step) as advance:
        for step in range(first_step, last_step + 1):
            updated, metrics, judged = train_step(job, state, step)
            _log_judgements(config, run, "train", step, judged)
            judge_failed = judged.failure_rate > config.judge.max_failure_rate
            # Step 0 measures the policy as it is before any RL, so its update is thrown away.
            state = updated if step and not judge_failed else state
            del updated
            validating = step % config.val.every == 0 or step == last_step
            warning = format_warning(job.dialogue, judged.trajectory)
            if warning and (validating or step == first_step):
                say(f"warning: at step {step}, {warning}")
            if validating and not (step and judge_failed):
                metrics |= _validate(job, run, validation, state.actor.policy, step)
            log(step, metrics)

            if judge_failed:
                raise _stop_for_judge(job, store, state, step, judged)
            if state.skipped >= config.train.max_skipped_updates:
                raise TrainingError(
                    f"{state.skipped} updates in a row had gradients that were not finite, "
                    f"by step {step}; the last healthy checkpoint is step {store.latest_step()}"
                )
            uploading = config.hub.is_due(step, last_step)
            if uploading or step % config.train.save_every == 0 or step == last_step:
                store.save(step, checkpoint_parts(job, state))
            if uploading:
                store.wait()
                say(upload_checkpoint(config.hub, run, step))
            advance(step, f"success {metrics['train/success']:.2f}")


def _start(job: Job) -> TrainState:
    if not job.config.cold_start.steps:
        return first_state(job, job.initial_policy())
    with progress("cold start", 0, job.config.cold_start.steps) as advance:
        policy = cold_start(job, lambda step, loss: advance(step, f"loss {loss:.3f}"))
    return first_state(job, policy)


def _stop_for_judge(
    job: Job, store: CheckpointStore, state: TrainState, step: int, judged: Judged
) -> TrainingError:
    """Saves `state`, which is from before the step, so that resuming plays the step again."""
    before = max(step - 1, 0)
    if store.latest_step() != before:
        store.save(before, checkpoint_parts(job, state))
    return TrainingError(
        f"at step {step} {judged.failure_warning()}, which is above "
        f"judge.max_failure_rate={job.config.judge.max_failure_rate}; step {before} is saved, and "
        "the same command resumes from it"
    )


def _log_judgements(config: Config, run: RunFolder, split: str, step: int, judged: Judged) -> None:
    if config.judge.log:
        run.judgements.mkdir(exist_ok=True)
        write_atomically(run.judgements / f"{split}_{step:06d}.jsonl", judged.judgement_lines())


def _validate(
    job: Job, run: RunFolder, validation: Validation, policy: Policy, step: int
) -> dict[str, float]:
    judged = validation.play(job.validation_player(policy))
    write_atomically(run.validation_file(step), episode_lines(job.dialogue, judged))
    _log_judgements(job.config, run, "val", step, judged)
    if warning := judged.failure_warning():
        say(f"warning: in validation {warning}")
    metrics = validation.metrics(judged)
    if step and len(before := read_successes(run.validation_file(0))) == len(judged.f1):
        gain = paired_gain(before, judged.trajectory.success)
        metrics |= dict(zip(("gain", "gain_low", "gain_high"), gain, strict=True))
    say(
        f"step {step}: validation success {metrics['success']:.3f} "
        f"({metrics['success_low']:.2f} to {metrics['success_high']:.2f}), "
        f"format rate {metrics['format_rate']:.2f}"
    )
    return {f"val/{name}": value for name, value in metrics.items()}
