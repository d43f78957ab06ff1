"""Puts the entries of VAGEN's `envs:` files into a config, with the limits that they ask for."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from vagen_jax.config.data import EnvEntry
from vagen_jax.config.pins import pins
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


def with_entries(keys: dict[str, Any], typed: Collection[str]) -> dict[str, Any]:
    """A file goes over the recipe and the preset, and `typed` keys go over the file."""
    keys, asked, entries = dict(keys), dict[str, Any](), list[EnvEntry]()
    has_training_file = isinstance(keys.get("data.train"), str)
    # A server has games of its own, and an entry inherits those of the run's `env`.
    has_games = bool(keys.get("host.url")) or plain_name(str(keys.get("env.name"))) == "alfworld"
    overruled = {own: keys[key] for key, own in _LIMITS.items() if key in typed}
    for key in ("data.train", "data.val"):
        if isinstance(keys.get(key), str):
            keys[key], own = _read(Path(keys[key]).expanduser(), asked)
            entries += own
            if key == "data.val":
                asked["val.episodes"] = sum(entry.n_envs for entry in own)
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
            asked[key] = max(limits + [usual] * (not has_training_file))
    return keys | {key: value for key, value in asked.items() if key not in typed}


def traced_to_its_file(error: InputError, keys: Mapping[str, Any]) -> InputError:
    """An entry's `config` is checked with the whole run's, which no longer knows of a file."""
    found = re.fullmatch(r"(data\.\w+), entry (\d+): (.*)", str(error), re.DOTALL)
    if found is None or not isinstance(path := keys.get(found[1]), str):
        return error
    return _in_entry(Path(path).expanduser(), int(found[2]), found[3])


def _read(path: Path, asked: dict[str, Any]) -> tuple[list[Any], list[EnvEntry]]:
    """The entries as they are written, and checked."""
    listed = read_keys(path).get("envs")
    if not isinstance(listed, list) or not listed:
        raise InputError(f"{path} should hold a list of environments under 'envs:'")
    written, entries = [], []
    for number, entry in enumerate(listed, start=1):
        try:
            if not isinstance(entry, dict):
                raise InputError("should be a group of keys, such as name and n_envs")
            entry = _folded(entry)
            if _is_game(entry):
                entry = _without_state_reward(entry | {"config": _folded(entry["config"])}, asked)
            written.append(entry)
            entries.append(EnvEntry.parse(written[-1]))
            import_path(entries[-1].name)
        except InputError as error:
            raise _in_entry(path, number, str(error)) from None
    return written, entries


def _in_entry(path: Path, number: int, message: str) -> InputError:
    lines, own = lines_of_keys(path), f"envs.{number}"
    inner = {k.removeprefix(f"{own}."): n for k, n in lines.items() if k.startswith(f"{own}.")}
    line = line_named_in(message, inner) or lines.get(own, 1)
    return InputError(f"{path}, line {line}, entry {number}: {message}")


def _folded(group: dict[Any, Any]) -> dict[str, Any]:
    if len(folded := {str(key).lower(): group[key] for key in group}) < len(group):
        raise InputError("has a key twice")
    return folded


def _is_game(entry: dict[str, Any]) -> bool:
    """With a `config`, whose keys are then ours."""
    is_ours = plain_name(str(entry.get("name"))) in ENVIRONMENTS
    return is_ours and isinstance(entry.get("config"), dict)


def _pinned(entry: dict[str, Any], has_games: bool) -> dict[str, Any]:
    if not isinstance(config := entry.get("config") or {}, dict):
        return entry
    more = pins(str(entry.get("name")), config, has_games)
    return entry | {"config": config | more} if more else entry


def _without_state_reward(entry: dict[str, Any], asked: dict[str, Any]) -> dict[str, Any]:
    config = entry["config"]
    if "state_reward" not in config:
        return entry
    given = dict(flatten({"": config["state_reward"] or {}}))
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
        if asked.setdefault(key, value) != value:
            raise InputError(f"its state_reward differs from an earlier entry's in {key}")
    return entry | {"config": {k: v for k, v in config.items() if k != "state_reward"}}
