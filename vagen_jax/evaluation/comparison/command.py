"""Which runs the comparison makes, and in what order."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import jax

from vagen_jax.config.resolve import resolve
from vagen_jax.config.schema import Config
from vagen_jax.config.yaml_files import read_override
from vagen_jax.errors import InputError, unknown_name
from vagen_jax.evaluation.comparison.plot import draw
from vagen_jax.evaluation.comparison.results import COMPARISON_VERSION, summarise, table
from vagen_jax.runs.files import check_replaceable, write_atomically
from vagen_jax.runs.folder import RunFolder
from vagen_jax.runtime.progress import say
from vagen_jax.training.trainer import Trainer

_BUDGET = ("train.steps=100", "train.decay_steps=100", "train.keep_checkpoints=1")
_NO_JUDGE = "judge.kind=none"
# With lam = 1 no intermediate value is read, and masking would change nothing.
_PLAIN_PPO = (_NO_JUDGE, "algorithm.lam=0.99")
_GRPO = (_NO_JUDGE, "algorithm.estimator=grpo")
# Nano's thoughts are a fixed word, and with the paper's equal weights it gains less.
_RLVMR = ("algorithm.step_weight=0.25",)
_DECIDED_HERE = ("seed", "algorithm.estimator", "cold_start.run")


class Method(NamedTuple):
    title: str
    keys: tuple[str, ...] = ()
    recipe: str = "sokoban"  # Which decides the reply format, and so the cold start.


METHODS = {
    "unmasked": Method("Unmasked PPO", (*_PLAIN_PPO, "algorithm.estimator=gae")),
    "base": Method("VAGEN-Base", (*_PLAIN_PPO, "algorithm.estimator=masked_gae")),
    "full": Method("VAGEN-Full"),
    "grpo": Method("GRPO", _GRPO),
    "gigpo": Method("GiGPO", (_NO_JUDGE, "algorithm.estimator=gigpo")),
    "envrl": Method("GRPO + EnvRL", (*_GRPO, "envrl.enabled=true")),
    "rlvmr": Method("RLVMR", _RLVMR, recipe="sokoban_rlvmr"),
}


def plan_runs(
    out: Path, methods: Mapping[str, Method], seeds: int, preset: str, overrides: Sequence[str]
) -> dict[Path, Config]:
    """Returns each run's config by its folder. A cold start comes before the runs that share it."""
    for key in set(_DECIDED_HERE) & {key for text in overrides for key in read_override(text)}:
        raise InputError(f"the comparison sets {key} itself")
    cache = f"runtime.compilation_cache={json.dumps(str(out / 'compiled'), ensure_ascii=False)}"
    runs: dict[Path, Config] = {}
    for seed in range(seeds):
        for name, (_, keys, recipe) in methods.items():
            start, common = out / f"cold-start-{recipe}-{seed}", [cache, *_BUDGET, f"seed={seed}"]
            runs[start] = resolve(recipe, preset, [*common, *overrides, "train.steps=0"])[0]
            config = resolve(recipe, preset, [*common, *keys, *overrides])[0]
            run = RunFolder(out / f"{name}-{seed}")
            # `out` may have had another name when the run began.
            path = run.read_config().cold_start.run if run.config_file.exists() else None
            source = {"run": path or str(start.resolve()), "data": None}
            runs[run.path] = config.changed(cold_start=source)
    return runs


def compare(
    out: Path, only: Sequence[str], seeds: int, preset: str, overrides: Sequence[str]
) -> None:
    """Trains and compares the methods. Each run has a folder, so the same command resumes."""
    for name in set(only) - METHODS.keys():
        raise unknown_name("method", name, METHODS)
    methods = {name: each for name, each in METHODS.items() if not only or name in only}
    runs = plan_runs(out, methods, seeds, preset, overrides)
    if (out / "comparison.json").exists():
        check_replaceable("--out", out / "comparison.json", ("seeds", "methods"))
    elif (out / "comparison.png").exists():
        raise InputError(f"{out} holds a comparison.png that is not ours; use another --out")
    for number, (folder, config) in enumerate(runs.items(), 1):
        say(f"run {number} of {len(runs)}: {folder.name}")
        with Trainer(config, folder) as trainer:
            trainer.fit()
        jax.clear_caches()  # A process can map only so many compiled kernels.

    results = {
        method.title: summarise(
            [RunFolder(out / f"{name}-{seed}") for seed in range(seeds)],
            runs[out / f"{name}-0"].train.steps,
        )
        for name, method in methods.items()
    }
    record = {"version": COMPARISON_VERSION, "seeds": seeds, "methods": results}
    write_atomically(out / "comparison.json", json.dumps(record, indent=2) + "\n")
    draw(results, out / "comparison.png")
    say(table(results))
    if seeds == 1:
        say("note: with one seed, the intervals cover only the choice of levels")
