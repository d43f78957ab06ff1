"""What changed between versions of the config, so that a stored run keeps its meaning."""

from collections.abc import Mapping
from typing import Any

from vagen_jax.inputs.settings import MAX_MAGNITUDE, is_too_large

CONFIG_VERSION = 2

ADDED_KEYS: Mapping[str, Any] = {
    "rollout.prompt": "short",
    "rollout.merged_tags": False,
    "train.adam_beta2": 0.99,
    "train.patch_embed_lr_scale": 1.0,
    "judge.extra_body": {},
    "filter.dynamic_sampling": False,
    "filter.max_tries": 4,
    "algorithm.loss": "ppo",
    "algorithm.loss_mean": "token",
    "algorithm.clip_high": None,
    "algorithm.importance_cap": None,
    "host.max_pixels": None,
    "host.compile_gymnax": False,
    "self_imitation.coef": 0.0,
    "self_imitation.examples": 2,
    "model.quantize": None,
    "train.staleness": 0,
    "mesh.rollout_devices": 0,
    "distill.teacher": None,
    "distill.coef": 1.0,
    "distill.top_k": 16,
    "distill.with_reward": False,
    "distill.state_as_text": False,
}
"""The keys that version 1 lacked, each with the value that does what version 1 did."""

_ADDED_TO_PRESETS = (*ADDED_KEYS, "train.weight_decay")
_EARLIER_DEFAULTS = {"hub.dtype": "float32"}
_GRID_GAMES_THEN = {
    "env.prompt_format": "wm",
    "presets.paper.env.prompt_format": "grounding_worldmodeling",
}
_EARLIER_RECIPES: Mapping[str, Mapping[str, Any]] = {
    "frozenlake": _GRID_GAMES_THEN,
    "navigation": {
        "presets.cpu.cold_start.steps": 2500,
        "presets.cpu.train.length_buckets": 3,
    },
    "sokoban": {
        **_GRID_GAMES_THEN,
        "presets.cpu.cold_start.steps": 2000,
        "presets.cpu.self_imitation.coef": 0.0,
        "presets.cpu.self_imitation.examples": 2,
        "presets.cpu.train.steps": 280,
        "presets.cpu.train.decay_steps": 280,
    },
}
_IGNORED_MODEL_KEYS = (
    *("is_causal", "per_layer_config", "mrope_interleaved", "transformers_weights"),
    *("do_resize", "image_processor_type"),
)


def upgraded(keys: Mapping[str, Any]) -> dict[str, Any]:
    """Returns dotted keys in the current version. Keys that state no version are current."""
    if keys.get("version") != 1:
        return dict(keys)
    limited = {key: MAX_MAGNITUDE for key, value in keys.items() if is_too_large(key, value)}
    own = {key: limit for key, limit in limited.items() if not key.startswith("env.config.")}
    return {**ADDED_KEYS, **keys, **own, "version": CONFIG_VERSION}


def without_windows(settings: Any) -> Any:
    """Returns a model's settings without the sliding layers that version 1 ignored."""
    if isinstance(settings, list):
        return ["full_attention" if each == "sliding_attention" else each for each in settings]
    if not isinstance(settings, dict):
        return settings
    return {key: without_windows(value) for key, value in settings.items()}


def as_version_1_read(settings: Any) -> Any:
    """Does the same for all else that version 1 ignored, and that is now refused."""
    if not isinstance(settings, dict):
        return without_windows(settings)
    return {k: as_version_1_read(v) for k, v in settings.items() if k not in _IGNORED_MODEL_KEYS}


def recipe_in_version_1(name: str | None, recipe: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a recipe's keys as they were in version 1. Only a built-in one has a name."""
    return {**recipe, **_EARLIER_RECIPES.get(name or "", {})}


def preset_in_version_1(preset: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a preset's keys as they were in version 1."""
    kept = {key: value for key, value in preset.items() if key not in _ADDED_TO_PRESETS}
    return {**ADDED_KEYS, **_EARLIER_DEFAULTS, **kept}
