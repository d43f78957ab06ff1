"""What a run prints about itself: at the start, and when something looks wrong."""

import jax
import numpy as np

from vagen_jax.collectors.collector import Collector
from vagen_jax.config.schema import Config
from vagen_jax.envs_host.registry import short_name
from vagen_jax.envs_jax.game import Game
from vagen_jax.errors import listed
from vagen_jax.evaluation.validation import Validation
from vagen_jax.judge.judges import Judge
from vagen_jax.judge.model.audit import audit, audit_samples
from vagen_jax.models.parallel.axes import describe_mesh
from vagen_jax.models.parameters import named_leaves
from vagen_jax.models.policy import abstract_policy
from vagen_jax.rewards.judging import judge_warning
from vagen_jax.rewards.run_judge import mesh_model
from vagen_jax.rewards.shaping import description_rewards, shaping_warning
from vagen_jax.rollout.device.dialogue import DeviceDialogue
from vagen_jax.rollout.dialogue import Dialogue
from vagen_jax.rollout.formats import DESCRIPTIONS, format_named
from vagen_jax.rollout.record.batch import Batch
from vagen_jax.rollout.record.history import failure_warning
from vagen_jax.rollout.trajectory import Trajectory
from vagen_jax.runtime.accelerators import memory_of
from vagen_jax.runtime.placement import ShardedModel
from vagen_jax.runtime.progress import say
from vagen_jax.training.distillation.teacher import Teacher
from vagen_jax.training.memory import memory_lines

_LOW_FORMAT_RATE = 0.05
_SAMPLE_CHARACTERS = 400
_HIGHEST_SAFE_RATE = 2e-4  # For training a pretrained decoder in full.


def announce(
    config: Config,
    collector: Collector,
    judge: Judge | None,
    teacher: Teacher | None,
    validation: Validation,
) -> None:
    """Says what is trained and where, warns of unwise settings, and audits a judge's model."""
    env = collector.dialogue.env
    _announce_computation(config, collector, judge, teacher)
    if env is not None and env.note:
        say(f"note: {env.note}")
    if env is not None and env.fixed_level is not None:
        say("note: the map is fixed, so validation plays the very board that training does")
    elif not validation.is_unseen(env) and (env is None or env.is_built_in):
        say("warning: training and validation share seeds or a split, so some tasks are seen")
    is_one_game = env is not None and all(each == config.env for each in config.envs)
    for warning in (
        env and is_one_game and shaping_warning(config),
        validation.reach_warning(),
        _unjudged_warning(config, env),
        _rate_warning(config, collector.model),
    ):
        if warning:
            say(f"warning: {warning}")
    if config.judge.uses_model and judge is not None:
        _announce_judge(config, judge)


def _announce_computation(
    config: Config, collector: Collector, judge: Judge | None, teacher: Teacher | None
) -> None:
    model, frame_tokens = collector.model, collector.dialogue.frame_tokens
    hosts = f" on {jax.process_count()} hosts" * (jax.process_count() > 1)
    say(f"{config.model.name} on {config.title}; mesh: {describe_mesh(model.mesh)}{hosts}")
    if model.sampler is not None:
        say(f"the sampler has devices of its own; mesh: {describe_mesh(model.sampler.mesh)}")
    if teacher is not None:
        step = f", step {teacher.about['step']}" if "step" in teacher.about else ""
        say(f"teacher: {config.distill.teacher}{step}")
    sizes = {name: a.size for name, a in named_leaves(abstract_policy(model.config)).items()}
    trained = sum(size for name, size in sizes.items() if model.config.trains(name))
    frames = f"; {frame_tokens} tokens a frame" * bool(frame_tokens)
    say(f"training {trained:,} of {sum(sizes.values()):,} parameters{frames}")
    say(f"attention: {model.attention.name} ({model.attention.reason})")
    dialogue, device = collector.dialogue, jax.local_devices()[0]
    if not isinstance(dialogue, DeviceDialogue):
        say("the host driver plays; its memory is estimated from the first observations")
    elif not dialogue.env.is_built_in:
        say("the device driver plays: the environment is compiled into the rollout")
    sharers = len(model.mesh.local_devices) if device.platform == "cpu" else 1
    room = (memory_of(device) or 0) / sharers
    for line in memory_lines(collector, judge, room, teacher.model.config if teacher else None):
        say(line)
    if isinstance(dialogue, DeviceDialogue) and (warning := dialogue.contexts.warning()):
        say(f"warning: {warning}")


def _announce_judge(run_config: Config, judge: Judge) -> None:
    """Says where a judge that is a model runs, and audits it before the run is spent on it."""
    config = run_config.judge
    where = "through an API"
    if model := mesh_model(judge):
        mesh = model.mesh
        ids = ", ".join(str(device.id) for device in mesh.devices.flat)
        whose = "on devices of its own" if judge.in_background else "sharing the policy's devices"
        where = f"{whose} ({ids}); mesh: {describe_mesh(mesh)}"
    say(f"judge: {config.model} ({config.method}), {where}")
    if not description_rewards(run_config).any():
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


def say_trained(batch: Batch, in_full: bool) -> None:
    """Warns of a step's failed environments, and `in_full` of its badly formed replies too."""
    badly_formed = in_full and format_warning(batch.dialogue, batch.trajectory)
    played = [*batch.histories, *batch.dropped]
    failed = failure_warning(played)
    if any(history.traceback for history in played):
        failed = f"{failed}; the run's environment_errors.log has the traceback"
    for warning in filter(None, (badly_formed, failed)):
        say(f"warning: at step {batch.step}, {warning}")


def say_validated(step: int, metrics: dict[str, float], batch: Batch) -> None:
    """Prints a validation's success rate, after any failures in it."""
    assert batch.verdicts is not None
    for warning in filter(None, (judge_warning(batch.verdicts), failure_warning(batch.histories))):
        say(f"warning: in validation {warning}")
    say(
        f"step {step}: validation success {metrics['success']:.3f} "
        f"({metrics['success_low']:.2f} to {metrics['success_high']:.2f}), "
        f"format rate {metrics['format_rate']:.2f}"
    )


def format_warning(dialogue: Dialogue, trajectory: Trajectory) -> str | None:
    """Warns, with a sample, if next to no reply of a batch is valid."""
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


def _unjudged_warning(config: Config, game: Game | None) -> str | None:
    judged = game and game.can_describe and game.name
    names = {
        short_name(env.name)
        for env in config.envs
        if env.name != judged and any(map(format_named(env.prompt_format).has, DESCRIPTIONS))
    }
    if config.judge.kind == "none" or not (names or (config.judge.uses_model and not judged)):
        return None
    return (
        f"no description is judged in {', '.join(sorted(names)) or config.title}: a judge knows "
        "the truth of one built-in game, or JAX environment with a method describe, and needs one "
        "reply format for the whole run"
    )


def _rate_warning(config: Config, model: ShardedModel) -> str | None:
    rates = {
        "train.learning_rate": config.train.learning_rate,
        "cold_start.learning_rate": config.cold_start.learning_rate * (config.cold_start.steps > 0),
    }
    key = max(rates, key=rates.__getitem__)
    if model.spec.weights is None or model.config.lora or rates[key] <= _HIGHEST_SAFE_RATE:
        return None
    return f"{key}={rates[key]:g} is likely to wreck pretrained weights that are trained in full"
