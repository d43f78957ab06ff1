"""`vagen-jax compare`: the published methods, a sweep, or runs that exist."""

import itertools
import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NamedTuple

import jax

from vagen_jax.config.resolve import resolve
from vagen_jax.config.schema import Config
from vagen_jax.config.yaml_files import read_override
from vagen_jax.errors import InputError, unknown_name
from vagen_jax.evaluation.comparison.groups import grouped, results_of
from vagen_jax.evaluation.comparison.methods import (
    METHODS,
    PUBLISHED,
    USUAL_RECIPE,
    Method,
    keys_of,
)
from vagen_jax.evaluation.comparison.plot import draw
from vagen_jax.evaluation.comparison.results import COMPARISON_VERSION, summarise, table
from vagen_jax.evaluation.comparison.sweep import sweep
from vagen_jax.runs.files import check_replaceable, write_atomically
from vagen_jax.runs.folder import RunFolder
from vagen_jax.runs.identity import began_in_version_1
from vagen_jax.runtime.progress import say
from vagen_jax.training.trainer import Trainer

_DECIDED_HERE = ("algorithm.estimator", "cold_start.run", "self_imitation.coef")


class Comparison(NamedTuple):
    """What all the runs of a comparison have in common."""

    out: Path
    seeds: int
    recipe: str = USUAL_RECIPE
    preset: str = "cpu"
    overrides: Sequence[str] = ()

    def runs(self, names: Iterable[str]) -> dict[Path, Config]:
        """Returns each run's config by its folder. A cold start comes before those that use it."""
        given = {key for text in self.overrides for key in read_override(text)}
        for key in given.intersection(_DECIDED_HERE):
            raise InputError(f"the comparison sets {key} itself")
        # A comparison goes on as it began, or its table would mix two setups.
        is_of_version_1 = any(map(began_in_version_1, self.out.glob("cold-start-*")))
        runs: dict[Path, Config] = {}
        for seed, name in itertools.product(self.seed_range(), names):
            method = source = METHODS[name]
            label = name
            if is_of_version_1 or not method.has_own_returns:
                label, source = method.recipe or USUAL_RECIPE, Method("", recipe=method.recipe)
            start, run = self.out / f"cold-start-{label}-{seed}", self.folder(name, seed)
            runs[start] = self._config(source, f"seed={seed}", "train.steps=0")
            # `out` may have had another name when the run began.
            path = run.read_config().cold_start.run if run.config_file.exists() else None
            begun = {"run": path or str(start.resolve()), "data": None}
            runs[run.path] = self._config(method, f"seed={seed}").changed(cold_start=begun)
        if is_of_version_1:
            return {folder: config.with_defaults_of_version_1() for folder, config in runs.items()}
        return runs

    def seed_range(self) -> range:
        """Returns the seeds, which count on from the config's own."""
        first = resolve(self.recipe, self.preset, self.overrides)[0].seed
        return range(first, first + self.seeds)

    def folder(self, name: str, seed: int) -> RunFolder:
        return RunFolder(self.out / f"{name}-{seed}")

    def _config(self, method: Method, *last: str) -> Config:
        cache = json.dumps(str(self.out / "compiled"), ensure_ascii=False)
        keys = [f"runtime.compilation_cache={cache}", "train.keep_checkpoints=1"]
        keys += [*keys_of(method, self.recipe, self.preset), *self.overrides, *last]
        return resolve(method.recipe or self.recipe, self.preset, keys)[0]


def compare(comparison: Comparison, only: Sequence[str] = ()) -> None:
    """Trains and compares the methods. Each run has a folder, so the same command resumes."""
    for name in set(only) - METHODS.keys():
        raise unknown_name("method", name, METHODS)
    out, names = comparison.out, [name for name in METHODS if name in (only or PUBLISHED)]
    runs, seeds = comparison.runs(names), comparison.seed_range()
    _train(out, runs)
    folders = {name: [comparison.folder(name, seed) for seed in seeds] for name in names}
    last_step = runs[folders[names[0]][0].path].train.steps
    results = {
        METHODS[name].title: summarise(folders[name], last_step, folders.get("full"))
        for name in names
    }
    _report(out, results, "VAGEN-Full")


def compare_sweep(comparison: Comparison) -> None:
    """Trains a run for each combination of the listed values, and compares them."""
    out = comparison.out
    starts, runs = sweep(out, comparison.recipe, comparison.preset, comparison.overrides)
    _train(out, starts | runs)
    compare_runs(list(map(str, runs)), out)


def compare_runs(locations: Sequence[str], out: Path) -> None:
    """Compares runs as they stand, and changes none of them."""
    _check_is_ours(out)
    with ExitStack() as stack:
        runs = [stack.enter_context(closing(RunFolder.at(each))) for each in locations]
        results = results_of(grouped(runs))
    first = next(iter(results))
    say(f"at step {results[first]['steps'][-1]}; the first group is {first}")
    _report(out, results, "the first")


def _check_is_ours(out: Path) -> None:
    if (out / "comparison.json").exists():
        check_replaceable("--out", out / "comparison.json", ("seeds", "methods"))
    elif (out / "comparison.png").exists():
        raise InputError(f"{out} holds a comparison.png that is not ours; use another --out")


def _train(out: Path, runs: Mapping[Path, Config]) -> None:
    _check_is_ours(out)
    repos = [each.hub.repo for each in runs.values() if each.hub.repo and each.train.steps]
    if len(set(repos)) < len(repos):
        raise InputError(
            "each run would overwrite the last in hub.repo; export the best afterwards"
        )
    for number, (folder, config) in enumerate(runs.items(), 1):
        config = config if config.train.steps else config.changed(hub={"repo": None})
        say(f"run {number} of {len(runs)}: {folder.name}")
        with Trainer(config, folder) as trainer:
            trainer.fit()
        jax.clear_caches()  # A process can map only so many compiled kernels.


def _report(out: Path, results: Mapping[str, Any], baseline: str) -> None:
    seeds = min(len(each["curves"]["success"]) for each in results.values())
    record = {"version": COMPARISON_VERSION, "seeds": seeds, "methods": results}
    out.mkdir(parents=True, exist_ok=True)
    write_atomically(out / "comparison.json", json.dumps(record, indent=2) + "\n")
    draw(results, out / "comparison.png")
    say(table(results, baseline))
    if seeds == 1:
        say("note: with one seed, the intervals cover only the choice of levels")
