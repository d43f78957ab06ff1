"""Compares any runs: those that differ only in their seed form a group."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from vagen_jax.config.yaml_files import format_value
from vagen_jax.errors import InputError
from vagen_jax.evaluation.comparison.results import last_validated_step, summarise, table_rows
from vagen_jax.runs.folder import RunFolder
from vagen_jax.runs.identity import deciding_keys

_START = "cold_start.run"
_MOST_IN_A_NAME = 3  # If more keys differ, a name has only its departures from the first group.
_CHOOSE_LEVELS = ("env.", "data.", "val.episodes")


class Group(NamedTuple):
    """Runs of one config."""

    keys: dict[str, Any]
    by_seed: dict[int, RunFolder]

    @property
    def runs(self) -> list[RunFolder]:
        return [self.by_seed[seed] for seed in sorted(self.by_seed)]


def grouped(runs: Sequence[RunFolder]) -> dict[str, Group]:
    """Returns the groups in the order given, each named by the keys that set it apart."""
    groups: dict[str, Group] = {}
    for run in runs:
        if not run.has_metrics():
            raise InputError(f"{run} is no run's folder, or has logged no step yet")
        keys = deciding_keys(run.read_config())
        seed, keys[_START] = keys.pop("seed"), _kind_of_start(keys[_START])
        group = groups.setdefault(json.dumps(keys, sort_keys=True), Group(keys, {}))
        if (other := group.by_seed.setdefault(seed, run)) is not run:
            raise InputError(f"{other} and {run} have the same seed and keys; name only one")
    every = [group.keys for group in groups.values()]
    names = dict.fromkeys(key for keys in every for key in keys)
    differing = [key for key in names if any(k.get(key) != every[0].get(key) for k in every)]
    if len({json.dumps(keys | {_START: None}, sort_keys=True) for keys in every}) == len(every):
        differing = [key for key in differing if key != _START]  # It follows from the others.

    def name(keys: dict[str, Any]) -> str:
        own = [key for key in differing if keys.get(key) != every[0].get(key)]
        shown = differing if len(differing) <= _MOST_IN_A_NAME else own
        words = " ".join(f"{key}={format_value(keys.get(key))}" for key in shown)
        return words or ("Baseline" if differing else "All")

    return {name(group.keys): group for group in groups.values()}


def _kind_of_start(location: str | None) -> str | None:
    """Names the run that another began from by all its keys but the seed, if it is at hand."""
    if location is None or not (source := RunFolder(Path(location))).config_file.is_file():
        return location and "unknown"
    keys = deciding_keys(source.read_config()) | {"seed": None, _START: None}
    return hashlib.sha256(json.dumps(keys, sort_keys=True).encode()).hexdigest()[:8]


def results_of(groups: dict[str, Group]) -> dict[str, Any]:
    """Sums up each group at the last step that all runs validated, and pairs it with the first."""
    step = last_validated_step([run for group in groups.values() for run in group.runs])
    first, *_ = groups.values()

    def levels(group: Group) -> tuple[Any, ...]:
        keys = {key: value for key, value in group.keys.items() if key.startswith(_CHOOSE_LEVELS)}
        return keys, sorted(group.by_seed)

    def partner(group: Group) -> list[RunFolder] | None:
        return first.runs if group is not first and levels(group) == levels(first) else None

    return {name: summarise(group.runs, step, partner(group)) for name, group in groups.items()}


def for_page(folders: Sequence[Path]) -> tuple[list[str], list[list[str]]]:
    """Returns each folder's group, and the rows of their table."""
    groups = grouped(list(map(RunFolder, folders)))
    names = {run.path: name for name, group in groups.items() for run in group.runs}
    return [names[folder] for folder in folders], table_rows(results_of(groups), "the first")
