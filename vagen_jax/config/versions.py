"""What changed between versions of the config, so that a stored config keeps its meaning."""

from collections.abc import Mapping
from typing import Any

CONFIG_VERSION = 2

ADDED_KEYS: Mapping[str, Any] = {"rollout.prompt": "short"}
"""The keys that version 1 lacked, each with the value that does what version 1 did."""


def upgraded(keys: Mapping[str, Any]) -> dict[str, Any]:
    """Returns dotted keys in the current version. Keys that state no version are current."""
    if keys.get("version") != 1:
        return dict(keys)
    return {**ADDED_KEYS, **keys, "version": CONFIG_VERSION}
