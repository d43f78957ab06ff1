"""Reads the `envs:` files of VAGEN that `data.train` and `data.val` name, into a config's keys."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from vagen_jax.config.data import EnvEntry
from vagen_jax.config.defaults import pinned_keys
from vagen_jax.config.yaml_files import flatten, line_named_in, lines_of_keys, read_keys
from vagen_jax.envs_host.registry import import_path, plain_name
from vagen_jax.envs_jax import ENVIRONMENTS
from vagen_jax.errors import InputError, unknown_name
from vagen_jax.inputs.redaction import redacted_key
from vagen_jax.rollout.settings import RolloutConfig

_LIMITS = {"rollout.max_turns": "max_turns", "rollout.max_reply_tokens": "response_length_per_turn"}
# VAGEN sets its world-model reward inside a game's config, and we for the whole run.
_STATE_REWARD = {
    "score_base": "judge.score_base",
    "credit_site": "judge.credit_site",
    "aggregation": "judge.aggregation",
    "judge_base_url": "judge.base_url",
    "judge_model": "judge.model",
}
_SECTIONS = {
    "state_estimation": "judge.state_estimation_reward",
    "transition_prediction": "judge.transition_modeling_reward",
}


def with_entries(keys: dict[str, Any], overrides: Collection[str]) -> dict[str, Any]:
    """Returns the keys with each file's path replaced by its entries.

    A file also sets keys of the whole run, such as `rollout.max_turns`. Those win over the recipe
    and the preset, and lose to `overrides`.
    """
    keys = dict(keys)
    run_keys: dict[str, Any] = {}
    entries: list[EnvEntry] = []
    has_training_file = isinstance(keys.get("data.train"), str)
    # A server has games of its own, and an entry inherits those of the run's `env`.
    has_games = bool(keys.get("host.url")) or plain_name(str(keys.get("env.name"))) == "alfworld"
    overruled = {own: keys[key] for key, own in _LIMITS.items() if key in overrides}
    for key in ("data.train", "data.val"):
        if isinstance(keys.get(key), str):
            keys[key], own = _read_entries(Path(keys[key]).expanduser(), run_keys)
            entries += own
            if key == "data.val":
                run_keys["val.episodes"] = sum(entry.n_envs for entry in own)
        if keys.get(key) is None:
            keys.pop(key, None)
        elif isinstance(keys[key], list):
            keys[key] = [
                _pinned(each | overruled, has_games) if isinstance(each, dict) else each
                for each in keys[key]
            ]
    for key, limit in _LIMITS.items() if entries else ():
        usual = keys.get(key, RolloutConfig.model_fields[key.removeprefix("rollout.")].default)
        limits = [getattr(entry, limit) or usual for entry in entries]
        if isinstance(usual, int):  # Without a file of its own, training needs what it had.
            run_keys[key] = max(limits if has_training_file else [*limits, usual])
    return keys | {key: value for key, value in run_keys.items() if key not in overrides}


def traced_to_its_file(error: InputError, keys: Mapping[str, Any]) -> InputError:
    """Returns an error about an entry with the entry's file and line, and any other unchanged.

    An entry's `config` is checked with the whole run's, which no longer knows of a file.
    """
    found = re.fullmatch(r"(data\.\w+), entry (\d+): (.*)", str(error), re.DOTALL)
    if found is None or not isinstance(path := keys.get(found[1]), str):
        return error
    return _entry_error(Path(path).expanduser(), int(found[2]), found[3])


def _read_entries(path: Path, run_keys: dict[str, Any]) -> tuple[list[Any], list[EnvEntry]]:
    """Returns a file's entries as written and as validated, and adds their keys to `run_keys`."""
    listed = read_keys(path).get("envs")
    if not isinstance(listed, list) or not listed:
        raise InputError(f"{path} should hold a list of environments under 'envs:'")
    written, entries = [], []
    for number, entry in enumerate(listed, start=1):
        try:
            if not isinstance(entry, dict):
                raise InputError("should be a group of keys, such as name and n_envs")
            entry = _lower_keys(entry)
            is_game = plain_name(str(entry.get("name"))) in ENVIRONMENTS
            if is_game and isinstance(entry.get("config"), dict):  # Then its keys are ours.
                entry["config"] = _lower_keys(entry["config"])
                if "state_reward" in entry["config"]:
                    _add_judge_keys(entry["config"].pop("state_reward"), run_keys)
            written.append(entry)
            entries.append(EnvEntry.parse(entry))
            import_path(entries[-1].name)
        except InputError as error:
            raise _entry_error(path, number, str(error)) from None
    return written, entries


def _entry_error(path: Path, number: int, message: str) -> InputError:
    lines, own = lines_of_keys(path), f"envs.{number}"
    inner = {k.removeprefix(f"{own}."): n for k, n in lines.items() if k.startswith(f"{own}.")}
    line = line_named_in(message, inner) or lines.get(own, 1)
    return InputError(f"{path}, line {line}, entry {number}: {message}")


def _lower_keys(group: dict[Any, Any]) -> dict[str, Any]:
    if len(folded := {str(key).lower(): group[key] for key in group}) < len(group):
        raise InputError("has a key twice")
    return folded


def _pinned(entry: dict[str, Any], has_games: bool) -> dict[str, Any]:
    if not isinstance(config := entry.get("config") or {}, dict):
        return entry
    more = pinned_keys(str(entry.get("name")), config, has_games)
    return entry | {"config": config | more} if more else entry


def _add_judge_keys(state_reward: Any, run_keys: dict[str, Any]) -> None:
    """Translates an entry's `state_reward` into `judge` keys, on which all entries must agree."""
    given = dict(flatten({"": state_reward or {}}))
    given = {key.removeprefix("."): value for key, value in given.items() if key or value}
    ours = {_STATE_REWARD[key]: given.pop(key) for key in _STATE_REWARD if key in given}
    for section, key in _SECTIONS.items():
        reward = given.pop(f"{section}.reward", None)
        if not given.pop(f"{section}.enable", reward is not None):
            ours[key] = 0.0
        elif reward is not None:
            ours[key] = reward
    scorer = given.pop("scorer", "judge" if "judge.base_url" in ours else "exact")
    ours["judge.kind"] = "api" if scorer == "judge" else scorer
    for key in given:
        known = [*_STATE_REWARD, *_SECTIONS, "scorer"]
        raise unknown_name("key of state_reward", redacted_key(key), known)
    for key, value in ours.items():
        if run_keys.setdefault(key, value) != value:
            raise InputError(f"its state_reward differs from an earlier entry's in {key}")
