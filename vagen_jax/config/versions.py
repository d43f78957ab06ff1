"""What changed between versions of the config, so that a stored run keeps its meaning."""

from collections.abc import Mapping
from typing import Any

CONFIG_VERSION = 2

ADDED_KEYS: Mapping[str, Any] = {
    "rollout.prompt": "short",
    "rollout.merged_tags": False,
    "train.adam_beta2": 0.99,
    "judge.extra_body": {},
}
"""The keys that version 1 lacked, each with the value that does what version 1 did."""

_ADDED_TO_PRESETS = (*ADDED_KEYS, "train.weight_decay")
_EARLIER_DEFAULTS = {"hub.dtype": "float32"}


def upgraded(keys: Mapping[str, Any]) -> dict[str, Any]:
    """Returns dotted keys in the current version. Keys that state no version are current."""
    if keys.get("version") != 1:
        return dict(keys)
    return {**ADDED_KEYS, **keys, "version": CONFIG_VERSION}


def preset_in_version_1(preset: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a preset's keys as they were in version 1."""
    kept = {key: value for key, value in preset.items() if key not in _ADDED_TO_PRESETS}
    return {**ADDED_KEYS, **_EARLIER_DEFAULTS, **kept}
