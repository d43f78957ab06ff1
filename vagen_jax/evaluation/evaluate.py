"""Scores a checkpoint, an untrained model, the solver or a random player."""

import json
from functools import partial
from pathlib import Path
from typing import Any

from vagen_jax.checkpoint.files import write_atomically
from vagen_jax.checkpoint.run_folder import RunFolder
from vagen_jax.config.schema import Config
from vagen_jax.config.yaml_files import write_yaml
from vagen_jax.errors import InputError
from vagen_jax.evaluation.episode_log import episode_lines
from vagen_jax.evaluation.metrics import episode_metrics
from vagen_jax.evaluation.validation import Validation
from vagen_jax.models.initialise import random_policy
from vagen_jax.rollout.scripted import check_script_fits, play_script
from vagen_jax.rollout.strategies import SolveWithin, uniform
from vagen_jax.training.job import Job, Player

SUMMARY_VERSION = 1
_FILES = ("summary.json", "episodes.jsonl", "config.yaml")


def evaluate(
    config: Config, out: Path, run_dir: Path | None = None, backend: str | None = None
) -> dict[str, Any]:
    """Write the results to `out`, and return the summary.

    The player is the latest checkpoint in `run_dir`, or the scripted `backend`, or failing both
    the config's model, untrained.
    """
    _check_free(out)
    player: Player
    if backend is not None:
        job = Job.prepare(config)
        check_script_fits(job.dialogue, job.longest_description)
        script = job.script(SolveWithin(config.env.max_steps) if backend == "solver" else uniform)
        player, name = partial(play_script, job.dialogue, script), backend
    elif run_dir is not None:
        run = RunFolder(run_dir)
        config = config.model_copy(update={"model": _model_of(run, config)})
        job = Job.prepare(config, run.read_model())
        policy, step = run.read_policy(job.model_config, job.mesh)
        player, name = job.validation_player(policy), f"{run_dir} at step {step}"
    else:
        job = Job.prepare(config)
        policy = random_policy(job.model_config, job.mesh, config.seed)
        player, name = job.validation_player(policy), f"untrained {config.model.name}"

    validation = Validation(job)
    _make_folder(out)
    judged = validation.play(player)
    summary = {
        "version": SUMMARY_VERSION,
        "player": name,
        "unseen_levels": job.dialogue.env.fixed_level is None,
        **validation.summary(judged),
        "metrics": episode_metrics(judged),
    }
    write_atomically(out / "config.yaml", write_yaml(config.model_dump(mode="json")))
    write_atomically(out / "episodes.jsonl", episode_lines(job.dialogue, judged))
    write_atomically(out / "summary.json", json.dumps(summary, indent=2) + "\n")
    return summary


def _model_of(run: RunFolder, config: Config) -> object:
    """The run decides the model's size; the config only how it is computed."""
    return run.read_config().model.model_copy(update={"dtype": config.model.dtype})


def _check_free(out: Path) -> None:
    for name in _FILES:
        if (out / name).exists():
            raise InputError(f"{out} already holds {name}; use another --out")


def _make_folder(out: Path) -> None:
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot write to {out}: {error.strerror}") from None
