"""Which runs the comparison makes, and in what order."""

import itertools
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import jax

from vagen_jax.config.resolve import resolve
from vagen_jax.config.schema import Config
from vagen_jax.config.yaml_files import flatten, read_override
from vagen_jax.errors import InputError, unknown_name
from vagen_jax.evaluation.comparison.plot import draw
from vagen_jax.evaluation.comparison.results import COMPARISON_VERSION, summarise, table
from vagen_jax.runs.files import check_replaceable, write_atomically
from vagen_jax.runs.folder import RunFolder
from vagen_jax.runtime.progress import say
from vagen_jax.training.trainer import Trainer

USUAL_RECIPE = "sokoban"
_SHORTER = ("train.steps=100", "train.decay_steps=100")  # For the usual recipe, which saturates.
_NO_JUDGE = "judge.kind=none"
# With lam = 1 no intermediate value is read, and masking would change nothing.
_MASKED = ("algorithm.estimator=masked_gae", "algorithm.lam=0.99")
_BASE = (_NO_JUDGE, *_MASKED)
# Plain GAE runs over one conversation, whatever the recipe's harness.
_UNMASKED = (*_BASE, "algorithm.estimator=gae", "harness.name=concat")
_GRPO = (_NO_JUDGE, "algorithm.estimator=grpo")
# Nano's thoughts are a fixed word, and with the paper's equal weights it gains less.
_RLVMR = ("algorithm.step_weight=0.25",)
_DECIDED_HERE = ("algorithm.estimator", "cold_start.run", "self_imitation.coef")
_IMITATION_COEF = 4.0  # For a recipe that sets none.


class Method(NamedTuple):
    """A method, as changes to a recipe that trains VAGEN-Full."""

    title: str
    keys: tuple[str, ...] = ()
    # The method whose cold start it shares. A critic is fitted there to that method's returns.
    cold_start: str = "full"
    recipe: str | None = None  # Its own, if it has another reply format.
    imitates: bool = False


METHODS = {
    "unmasked": Method("Unmasked PPO", _UNMASKED, "unmasked"),
    "base": Method("VAGEN-Base", _BASE, "base"),
    "rewards": Method("Base + world-model rewards", _MASKED, "rewards"),
    "bi_level": Method("Base + Bi-Level GAE", (_NO_JUDGE,), "bi_level"),
    "full": Method("VAGEN-Full"),
    "imitation": Method("Full + self-imitation", imitates=True),
    "grpo": Method("GRPO", _GRPO),
    "gigpo": Method("GiGPO", (_NO_JUDGE, "algorithm.estimator=gigpo")),
    "envrl": Method("GRPO + EnvRL", (*_GRPO, "envrl.enabled=true")),
    "rlvmr": Method("RLVMR", _RLVMR, "rlvmr", recipe="sokoban_rlvmr"),
}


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
        runs: dict[Path, Config] = {}
        for seed, name in itertools.product(self.seed_range(), names):
            source = METHODS[name].cold_start
            label = {"full": USUAL_RECIPE}.get(source, METHODS[source].recipe or source)
            start, run = self.out / f"cold-start-{label}-{seed}", self.folder(name, seed)
            # `out` may have had another name when the run began.
            path = run.read_config().cold_start.run if run.config_file.exists() else None
            if path is None or Path(path).name == start.name:
                runs[start] = self._config(METHODS[source], f"seed={seed}", "train.steps=0")
            config = self._config(METHODS[name], f"seed={seed}")
            begun = {"run": path or str(start.resolve()), "data": None}
            runs[run.path] = config.changed(cold_start=begun)
        return runs

    def seed_range(self) -> range:
        """Returns the seeds, which count on from the config's own."""
        first = resolve(self.recipe, self.preset, self.overrides)[0].seed
        return range(first, first + self.seeds)

    def folder(self, name: str, seed: int) -> RunFolder:
        return RunFolder(self.out / f"{name}-{seed}")

    def _config(self, method: Method, *last: str) -> Config:
        plain, usual = (resolve(name, self.preset)[0] for name in (self.recipe, USUAL_RECIPE))
        coef = (plain.self_imitation.coef or _IMITATION_COEF) * method.imitates
        cache = json.dumps(str(self.out / "compiled"), ensure_ascii=False)
        keys = [f"runtime.compilation_cache={cache}", "train.keep_checkpoints=1"]
        keys += _SHORTER * (self.recipe == USUAL_RECIPE)
        if method.recipe is not None:
            keys += _task_keys(plain, usual)
        if plain.self_imitation.coef and not coef:  # Its smaller minibatches suit no other method.
            keys.append(f"train.minibatch_size={usual.train.minibatch_size}")
        keys += [f"self_imitation.coef={coef}", *method.keys, *self.overrides, *last]
        return resolve(method.recipe or self.recipe, self.preset, keys)[0]


def _task_keys(config: Config, usual: Config) -> list[str]:
    """Returns how a config departs from the usual one, less its format and its cold start."""
    if config.env.name != "sokoban":
        raise InputError("RLVMR is set up only for Sokoban; pick other methods with --only")
    ours, theirs = (dict(flatten(each.model_dump(mode="json"))) for each in (config, usual))
    kept = ("env.prompt_format", "cold_start.steps", "cold_start.first_turn_share")
    changed = (key for key in ours if ours[key] != theirs.get(key) and key not in kept)
    return [f"{key}={json.dumps(ours[key])}" for key in changed]


def compare(comparison: Comparison, only: Sequence[str] = ()) -> None:
    """Trains and compares the methods. Each run has a folder, so the same command resumes."""
    for name in set(only) - METHODS.keys():
        raise unknown_name("method", name, METHODS)
    out, names = comparison.out, [name for name in METHODS if not only or name in only]
    runs, seeds = comparison.runs(names), comparison.seed_range()
    if (out / "comparison.json").exists():
        check_replaceable("--out", out / "comparison.json", ("seeds", "methods"))
    elif (out / "comparison.png").exists():
        raise InputError(f"{out} holds a comparison.png that is not ours; use another --out")
    for number, (folder, config) in enumerate(runs.items(), 1):
        say(f"run {number} of {len(runs)}: {folder.name}")
        with Trainer(config, folder) as trainer:
            trainer.fit()
        jax.clear_caches()  # A process can map only so many compiled kernels.

    folders = {name: [comparison.folder(name, seed) for seed in seeds] for name in names}
    last_step = runs[folders[names[0]][0].path].train.steps
    results = {
        METHODS[name].title: summarise(folders[name], last_step, folders.get("full"))
        for name in names
    }
    record = {"version": COMPARISON_VERSION, "seeds": len(seeds), "methods": results}
    write_atomically(out / "comparison.json", json.dumps(record, indent=2) + "\n")
    draw(results, out / "comparison.png")
    say(table(results))
    if len(seeds) == 1:
        say("note: with one seed, the intervals cover only the choice of levels")
