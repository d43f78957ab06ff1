"""A training run from start, or from its last checkpoint, to end."""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from vagen_jax.checkpoint.files import write_atomically
from vagen_jax.checkpoint.run_folder import RunFolder
from vagen_jax.checkpoint.store import CheckpointStore
from vagen_jax.config.schema import Config
from vagen_jax.envs_jax.levels import check_levels_exist
from vagen_jax.errors import TrainingError
from vagen_jax.evaluation.episode_log import episode_lines
from vagen_jax.evaluation.validation import Validation
from vagen_jax.models.initialise import random_policy
from vagen_jax.models.policy import Policy
from vagen_jax.training.cold_start import check_lessons_fit, cold_start
from vagen_jax.training.job import Job
from vagen_jax.training.metrics_log import metrics_log
from vagen_jax.training.optimiser import Learner, new_learner
from vagen_jax.training.progress import progress, say
from vagen_jax.training.rewards import shaping_warning
from vagen_jax.training.step import train_step


def train(config: Config, run_dir: Path) -> None:
    run = RunFolder(run_dir)
    with run.claim(config):
        job = Job.prepare(config, run.read_model())
        check_lessons_fit(job)
        check_levels_exist(job.dialogue.env, "train")
        validation = Validation(job)
        _announce(job, run, validation)
        run.start(config, job.model, job.dialogue.system_prompt)

        with CheckpointStore(run.checkpoints, config.train.keep_checkpoints) as store:
            saved = store.latest_step()
            if saved is not None and saved >= config.train.steps:
                say(f"this run has reached step {saved}; raise train.steps to go on")
                return
            # Nothing is rewritten until the checkpoint has proved readable.
            resumed = None if saved is None else _resume(job, store, saved)
            first_step = 0 if saved is None else saved + 1
            with metrics_log(config, run, first_step) as log:
                run.write_config(config)
                _learn(job, run, store, validation, log, *(resumed or _start(job)), first_step)


def _learn(
    job: Job,
    run: RunFolder,
    store: CheckpointStore,
    validation: Validation,
    log: Callable[[int, Mapping[str, float]], None],
    learner: Learner,
    reference: Policy | None,
    first_step: int,
) -> None:
    config, last_step = job.config, job.config.train.steps
    with progress("RL", max(first_step - 1, 0), last_step) as advance:
        for step in range(first_step, last_step + 1):
            began = time.perf_counter()
            updated, measured = train_step(job, learner, reference, step)
            # Step 0 measures the policy as it is before any RL, so its update is thrown away.
            learner = updated if step else learner
            metrics = {f"train/{name}": value for name, value in measured.items()}
            metrics["time/step_seconds"] = time.perf_counter() - began
            if step % config.val.every == 0 or step == last_step:
                metrics |= _validate(job, run, validation, learner.policy, step)
            log(step, metrics)

            if int(learner.skipped) >= config.train.max_skipped_updates:
                raise TrainingError(
                    f"{int(learner.skipped)} updates in a row had gradients that were not finite, "
                    f"by step {step}; the last healthy checkpoint is step {store.latest_step()}"
                )
            if step % config.train.save_every == 0 or step == last_step:
                store.save(step, _parts(learner, reference))
            advance(step, f"success {measured['success']:.2f}")


def _start(job: Job) -> tuple[Learner, Policy | None]:
    policy = random_policy(job.model_config, job.mesh, job.config.seed)
    if job.config.cold_start.steps:
        with progress("cold start", 0, job.config.cold_start.steps) as advance:
            policy = cold_start(job, policy, lambda step, loss: advance(step, f"loss {loss:.3f}"))
    learner = new_learner(policy, job.config.train.optimiser, job.mesh)
    return learner, policy if job.config.algorithm.kl_coef else None


def _resume(job: Job, store: CheckpointStore, step: int) -> tuple[Learner, Policy | None]:
    say(f"resuming after step {step}")
    policy = random_policy(job.model_config, job.mesh, job.config.seed)
    blank = new_learner(policy, job.config.train.optimiser, job.mesh)
    parts = store.restore(
        step, _parts(blank, blank.policy if job.config.algorithm.kl_coef else None)
    )
    return replace(blank, policy=parts["policy"], **parts["optimiser"]), parts.get("reference")


def _parts(learner: Learner, reference: Policy | None) -> dict[str, object]:
    optimiser = {"moments": learner.moments, "skipped": learner.skipped}
    parts: dict[str, object] = {"policy": learner.policy, "optimiser": optimiser}
    return parts if reference is None else parts | {"reference": reference}


def _validate(
    job: Job, run: RunFolder, validation: Validation, policy: Policy, step: int
) -> dict[str, float]:
    judged = validation.play(job.validation_player(policy))
    write_atomically(run.episodes / f"val_{step:06d}.jsonl", episode_lines(job.dialogue, judged))
    metrics = validation.metrics(judged)
    say(
        f"step {step}: validation success {metrics['success']:.3f} "
        f"({metrics['success_low']:.2f} to {metrics['success_high']:.2f}), "
        f"format rate {metrics['format_rate']:.2f}"
    )
    return {f"val/{name}": value for name, value in metrics.items()}


def _announce(job: Job, run: RunFolder, validation: Validation) -> None:
    env, mesh = job.dialogue.env, job.mesh
    axes = ", ".join(f"{axis} {size}" for axis, size in mesh.shape.items())
    say(f"{job.config.model.name} on {env.name}; mesh: {axes}; run folder: {run.path}")
    if env.fixed_level is not None:
        say("note: the map is fixed, so validation plays the very board that training does")
    for warning in (
        shaping_warning(job.config, env.max_progress_reward),
        validation.reach_warning(),
    ):
        if warning:
            say(f"warning: {warning}")
