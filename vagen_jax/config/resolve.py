"""Builds a config. Later sources win: preset, recipe, its keys for that preset, overrides."""

import os
from collections.abc import Mapping, Sequence
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path

import jax

from vagen_jax.config.schema import Config
from vagen_jax.config.yaml_files import nest, read_keys, read_override
from vagen_jax.errors import InputError, unknown_name
from vagen_jax.models.settings import NANO


def shipped(kind: str) -> dict[str, Traversable]:
    folder = files("vagen_jax.configs") / kind
    return {file.name.removesuffix(".yaml"): file for file in folder.iterdir()}


def resolve(source: str, preset: str = "auto", overrides: Sequence[str] = ()) -> tuple[Config, str]:
    """The config for a recipe's name or a file, and a line that says which preset and why."""
    recipe = read_keys(_find_recipe(source))
    typed = {key: value for text in overrides for key, value in read_override(text).items()}
    presets = shipped("presets")
    preset, reason = _choose_preset(preset, recipe | typed)
    if preset not in presets:
        raise unknown_name("preset", preset, presets)

    keys = read_keys(presets[preset])
    for_preset = {}
    for key, value in recipe.items():
        if not key.startswith("presets."):
            keys[key] = value
            continue
        name, _, inner = key.removeprefix("presets.").partition(".")
        if name not in presets:
            raise unknown_name("preset", name, presets)
        if name == preset and inner:
            for_preset[inner] = value
    keys |= for_preset | typed | {"preset": preset}
    # A heading with nothing under it changes nothing.
    keys = {k: v for k, v in keys.items() if v not in (None, {}) or k not in _groups()}
    return Config.parse(nest(keys)), f"preset {preset} ({reason})"


def _groups() -> set[str]:
    return {"presets"} | {key.partition(".")[0] for key in Config.dotted_keys() if "." in key}


def _find_recipe(source: str) -> Traversable:
    recipes = shipped("recipes")
    if os.path.isfile(source):  # Unlike pathlib, it takes a name that is too long as no file.
        return Path(source)
    if source.lower() in recipes:
        return recipes[source.lower()]
    if Path(source).suffix or Path(source).name != source:
        raise InputError(f"there is no config file {source}")
    raise unknown_name("recipe", source, recipes)


def _choose_preset(flag: str, keys: Mapping[str, object]) -> tuple[str, str]:
    in_config = keys.get("preset")
    if flag != "auto":
        return flag, "asked for with --preset"
    if in_config not in (None, "auto"):
        return str(in_config), "named in the config"
    platform = jax.default_backend()
    found = "JAX found no accelerator"
    if platform != "cpu":
        found = f"no preset ships for the {platform} that JAX found, so this one runs on it"
    if keys.get("model.name", NANO) != NANO:
        return "cpu-pretrained", f"auto: {found}, and the model is pretrained"
    return "cpu", f"auto: {found}"
