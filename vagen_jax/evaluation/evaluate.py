"""Scores a checkpoint, a model as it comes, the solver or a random player."""

import json
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

from vagen_jax import plugins
from vagen_jax.checkpoint.files import write_atomically
from vagen_jax.checkpoint.run_folder import RunFolder
from vagen_jax.config.schema import Config
from vagen_jax.config.yaml_files import flatten, write_yaml
from vagen_jax.envs_jax import build
from vagen_jax.errors import InputError
from vagen_jax.evaluation.episode_log import episode_lines
from vagen_jax.evaluation.validation import Validation
from vagen_jax.judge.subjects import facts_of
from vagen_jax.models.settings import ModelSettings
from vagen_jax.rollout.scripted import longest_replies
from vagen_jax.rollout.settings import HarnessConfig
from vagen_jax.training.drivers import prepare_job
from vagen_jax.training.host_job import failure_warning
from vagen_jax.training.job import Job, Player

SUMMARY_VERSION = 1
_LONGEST_HOSTED_REPLY = 8192
_FILES = ("summary.json", "episodes.jsonl", "judgements.jsonl", "config.yaml")
_PROMPT_KEYS = (
    "env.name",
    "env.render_mode",
    "env.cell_pixels",
    "env.resolution",
    "env.env_id",
    "env.prompt_format",
    "env.action_sep",
    "env.max_actions_per_step",
    "harness.name",
    "harness.window",
    "rollout.constrained",
    "rollout.thinking",
    "rollout.thinking_token_budget",
    "rollout.max_reply_tokens",
    "control.blank_frames",
)


def evaluate(
    config: Config, out: Path, run: RunFolder | None = None, backend: str | None = None
) -> dict[str, Any]:
    """Write the results to `out`, and return the summary.

    The player is the latest checkpoint in `run`, or the scripted `backend`, or failing both
    the config's model as it comes.
    """
    _check_free(out)
    for path in (*config.rewards.rules, *config.metrics):
        plugins.load(path)
    warnings, model = [], None
    if backend is not None:
        config = _with_room_for_scripts(config)
    elif run is not None:
        trained, model = run.read_config(), run.require_model()
        warnings.append(_unfamiliar_prompt(trained, config))
        # The run decides what the model is; the config only how it is computed.
        settings = trained.model.model_copy(update={"dtype": config.model.dtype})
        config = config.model_copy(update={"model": settings})

    with closing(prepare_job(config, model)) as job:
        player, name = _player(job, run, backend)
        validation = Validation(job)
        _make_folder(out)
        judged = validation.play(player)
    warnings += [validation.reach_warning(), judged.failure_warning()]
    warnings += [failure_warning(judged.episodes)]
    summary = {
        "version": SUMMARY_VERSION,
        "player": name,
        "warnings": list(filter(None, warnings)),
        "unseen_levels": validation.is_unseen,
        **validation.summary(judged),
        "metrics": validation.figures(judged),
    }
    write_atomically(out / "config.yaml", write_yaml(config.model_dump(mode="json")))
    write_atomically(out / "episodes.jsonl", episode_lines(job.dialogue, judged))
    if config.judge.log:
        write_atomically(out / "judgements.jsonl", judged.judgement_lines())
    write_atomically(out / "summary.json", json.dumps(summary, indent=2) + "\n")
    return summary


def _player(job: Job, run: RunFolder | None, backend: str | None) -> tuple[Player, str]:
    if backend is not None:
        return job.scripted_player(backend), backend
    job, model = job.with_checked_kernel(), job.config.model
    if run is None:
        name = "untrained " * (not model.is_pretrained) + model.name
        return job.validation_player(job.initial_policy()), name
    policy, step = run.read_policy(job.model, job.model_config, job.mesh)
    return job.validation_player(policy), f"{run} at step {step}"


def _with_room_for_scripts(config: Config) -> Config:
    """No model plays, so none is fetched and no budget applies. A token is at least a byte."""
    limits = {"max_reply_tokens": _LONGEST_HOSTED_REPLY, "max_context_tokens": 2**30}
    if not config.needs_host_driver:
        env = build(config.game)
        longest = facts_of(env).longest_description(config.cold_start.objects_per_kind)
        replies = longest_replies(env, longest)
        limits["max_reply_tokens"] = 1 + max(len("".join(reply).encode()) for reply in replies)
    rollout = config.rollout.model_copy(update=limits)
    return config.model_copy(
        update={"rollout": rollout, "harness": HarnessConfig(), "model": ModelSettings()}
    )


def _unfamiliar_prompt(trained: Config, config: Config) -> str | None:
    then, now = (dict(flatten(each.model_dump())) for each in (trained, config))
    changed = [
        f"{key}={then[key]!r}" for key in _PROMPT_KEYS if key in then and then[key] != now.get(key)
    ]
    if not changed:
        return None
    return (
        f"the checkpoint was trained with {', '.join(changed)}, and this config differs; "
        "leave out --config to use the run's own"
    )


def _check_free(out: Path) -> None:
    for name in _FILES:
        if (out / name).exists():
            raise InputError(f"{out} already holds {name}; use another --out")


def _make_folder(out: Path) -> None:
    try:
        out.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out).close()
    except OSError as error:
        raise InputError(f"cannot write to {out}: {error.strerror}") from None
