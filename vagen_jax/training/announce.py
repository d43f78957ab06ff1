"""What a run says about itself: at the start, and when its replies stop parsing."""

import jax
import numpy as np

from vagen_jax.collectors.collector import Job
from vagen_jax.collectors.device import DeviceJob
from vagen_jax.collectors.host import failure_warning
from vagen_jax.envs_host.registry import short_name
from vagen_jax.errors import listed
from vagen_jax.evaluation.validation import Validation
from vagen_jax.judge.model.audit import audit, audit_samples
from vagen_jax.models.parallel.axes import sizes_in_words
from vagen_jax.models.parameters import named_leaves
from vagen_jax.models.policy import abstract_policy
from vagen_jax.rewards.judged import Judged
from vagen_jax.rewards.shaping import description_rewards, shaping_warning
from vagen_jax.rollout.dialogue import Dialogue
from vagen_jax.rollout.formats import DESCRIPTIONS, format_named
from vagen_jax.rollout.trajectory import Trajectory
from vagen_jax.runs.folder import RunFolder
from vagen_jax.runtime.accelerators import memory_of
from vagen_jax.runtime.planning.memory import memory_lines
from vagen_jax.runtime.progress import say

_LOW_FORMAT_RATE = 0.05
_SAMPLE_CHARACTERS = 400
_HIGHEST_SAFE_RATE = 2e-4  # For training a pretrained decoder in full.


def announce(job: Job, run: RunFolder, validation: Validation) -> None:
    config, env = job.config, job.dialogue.env
    say(f"run folder: {run}")
    announce_computation(job)
    if env is not None and env.note:
        say(f"note: {env.note}")
    if env is not None and env.fixed_level is not None:
        say("note: the map is fixed, so validation plays the very board that training does")
    elif not validation.is_unseen:
        say("warning: training and validation share seeds or a split, so some tasks are seen")
    is_one_game = env is not None and all(each == config.env for each in config.envs)
    for warning in (
        env and is_one_game and shaping_warning(config),
        validation.reach_warning(),
        isinstance(job, DeviceJob) and job.dialogue.harness.warning(),
        _unjudged_warning(job),
        _rate_warning(job),
    ):
        if warning:
            say(f"warning: {warning}")


def announce_computation(job: Job) -> None:
    model, device = job.model_config, jax.local_devices()[0]
    hosts = f" on {jax.process_count()} hosts" * (jax.process_count() > 1)
    say(f"{job.config.model.name} on {job.config.title}; mesh: {sizes_in_words(job.mesh)}{hosts}")
    sizes = {name: array.size for name, array in named_leaves(abstract_policy(model)).items()}
    trained = sum(size for name, size in sizes.items() if model.trains(name))
    frames = f"; {job.dialogue.frame_tokens} tokens a frame" * bool(job.dialogue.frame_tokens)
    say(f"training {trained:,} of {sum(sizes.values()):,} parameters{frames}")
    say(f"attention: {job.attention.name} ({job.attention.reason})")
    if not isinstance(job, DeviceJob):
        say(
            "the host driver plays; its memory grows with the longest episode, and is not estimated"
        )
        return
    sharers = len(job.mesh.local_devices) if device.platform == "cpu" else 1
    for line in memory_lines(job, (memory_of(device) or 0) / sharers):
        say(line)


def announce_judge(job: Job) -> None:
    """Say where a judge that is a model runs, and audit it before the run is spent on it."""
    config, judge = job.config.judge, job.judge
    if not config.uses_model or judge is None:
        return
    where = "through an API"
    if job.mesh_judge is not None:
        mesh = job.mesh_judge.mesh
        ids = ", ".join(str(device.id) for device in mesh.devices.flat)
        whose = "on devices of its own" if judge.in_background else "sharing the policy's devices"
        where = f"{whose} ({ids}); mesh: {sizes_in_words(mesh)}"
    say(f"judge: {config.model} ({config.method}), {where}")
    if not description_rewards(job.config).any():
        say("warning: no description is both asked for and rewarded, so the judge is never used")
    elif config.audit_samples:
        result = audit(judge, audit_samples(judge, config.audit_samples))
        result.check_server()
        summary = result.summary
        if warning := result.warning():
            say(f"warning: {warning}")
        else:
            say(f"its audit: agreement {summary['agreement']:.2f} on {summary['judged']} texts")
        if summary["judged"] and summary["failures"]:
            say(f"warning: in its audit the judge failed: {listed(summary['failures'])}")


def say_trained(dialogue: Dialogue, step: int, judged: Judged, in_full: bool) -> None:
    badly_formed = in_full and format_warning(dialogue, judged.trajectory)
    failed = failure_warning(judged.episodes)
    if any(episode.traceback for episode in judged.episodes or ()):
        failed = f"{failed}; the run's environment_errors.log has the traceback"
    for warning in filter(None, (badly_formed, failed)):
        say(f"warning: at step {step}, {warning}")


def say_validated(step: int, metrics: dict[str, float], judged: Judged) -> None:
    for warning in filter(None, (judged.failure_warning(), failure_warning(judged.episodes))):
        say(f"warning: in validation {warning}")
    say(
        f"step {step}: validation success {metrics['success']:.3f} "
        f"({metrics['success_low']:.2f} to {metrics['success_high']:.2f}), "
        f"format rate {metrics['format_rate']:.2f}"
    )


def format_warning(dialogue: Dialogue, trajectory: Trajectory) -> str | None:
    """Says so, with a sample, if next to no reply of a batch is valid."""
    played, valid = np.asarray(trajectory.played), np.asarray(trajectory.format_valid)
    if valid[played].mean() >= _LOW_FORMAT_RATE:
        return None
    episode, turn = np.argwhere(played & ~valid)[0]
    name = f"'{dialogue.format_name}'" if dialogue.format_name else "environment's"
    advice = "try rollout.constrained=true, a cold start or a simpler env.prompt_format"
    if np.asarray(trajectory.cut_off)[played].mean() > 0.5:
        advice = f"most ran out of rollout.max_reply_tokens; raise that, or {advice}"
    return (
        f"{valid[played].sum()} of {played.sum()} replies follow the "
        f"{name} format; {advice}. One that does not: "
        f"{dialogue.reply_text(trajectory, episode, turn)[:_SAMPLE_CHARACTERS]!r}"
    )


def _unjudged_warning(job: Job) -> str | None:
    config, judged = job.config, job.dialogue.env and job.dialogue.env.name
    names = {
        short_name(env.name)
        for env in config.envs
        if env.name != judged and any(map(format_named(env.prompt_format).has, DESCRIPTIONS))
    }
    if config.judge.kind == "none" or not (names or (config.judge.uses_model and not judged)):
        return None
    return (
        f"no description is judged in {', '.join(sorted(names)) or config.title}: a judge knows "
        "the truth of one built-in game, and needs one reply format for the whole run"
    )


def _rate_warning(job: Job) -> str | None:
    config = job.config
    rates = {
        "train.learning_rate": config.train.learning_rate,
        "cold_start.learning_rate": config.cold_start.learning_rate * (config.cold_start.steps > 0),
    }
    key = max(rates, key=rates.__getitem__)
    if job.model.weights is None or job.model_config.lora or rates[key] <= _HIGHEST_SAFE_RATE:
        return None
    return f"{key}={rates[key]:g} is likely to wreck pretrained weights that are trained in full"
