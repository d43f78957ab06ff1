"""Builds a config. Later sources win: preset, recipe, its keys for that preset, overrides."""

import os
import re
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

from vagen_jax.config.defaults import envrl_defaults, without_conflicts, writable_format
from vagen_jax.config.envs_files import traced_to_its_file, with_entries
from vagen_jax.config.pins import pins
from vagen_jax.config.presets import (
    PAPER,
    Hardware,
    departures,
    machine,
    preset_for,
    read_preset,
    shipped,
)
from vagen_jax.config.rates import Keys, Layer, with_suitable_rates
from vagen_jax.config.schema import Config, Provenance
from vagen_jax.config.versions import preset_in_version_1, upgraded
from vagen_jax.config.yaml_files import (
    check_rereadable,
    in_lower_case,
    line_named_in,
    lines_of_keys,
    nest,
    read_keys,
    read_override,
)
from vagen_jax.envs_host.registry import import_path, plain_name
from vagen_jax.envs_jax import ENVIRONMENTS
from vagen_jax.errors import InputError, unknown_name
from vagen_jax.models.loading.settings import NANO


def resolve(
    source: str | None,
    preset: str = "auto",
    overrides: Sequence[str] = (),
    hardware: Hardware | None = None,
) -> tuple[Config, str]:
    """The config for a recipe's name or a file, and lines that say which preset and why.

    Without a `source` there is no recipe. `hardware` stands in for this machine's.
    """
    file = None if source is None else _find_recipe(source)
    recipe = {} if file is None else upgraded(read_keys(file))
    pairs = (pair for text in overrides for pair in read_override(text).items())
    typed = {in_lower_case(key): value for key, value in pairs}
    try:
        return _combine(recipe, _is_shipped(file), typed, preset, hardware)
    except InputError as error:
        if file is None or not os.path.isfile(str(source)) or ", line " in str(error):
            raise
        lines = {re.sub(r"^presets\.[^.]+\.", "", key): n for key, n in lines_of_keys(file).items()}
        own = {key: n for key, n in lines.items() if key not in typed and key not in _groups()}
        line = line_named_in(str(error), own)
        raise error if line is None else InputError(f"{file}, line {line}: {error}") from None


def _combine(
    recipe: Keys, is_shipped: bool, typed: Keys, preset: str, hardware: Hardware | None
) -> tuple[Config, str]:
    preset, reason = _choose_preset(preset, {**recipe, **typed}, hardware)
    of_preset, lineage = read_preset(preset)
    general, sections = _split(recipe, lineage)
    layers = [Layer(general, general)]
    layers += [Layer(own, read_preset(name)[0] | general | own) for name, own in sections.items()]
    of_recipe = {key: value for layer in layers for key, value in layer.keys.items()}
    if "env.levels" in typed:
        of_recipe.pop("env.levels_digest", None)
    given = {**of_recipe, **typed, "preset": preset}
    given |= _env_pins(of_preset | given)
    chosen = typed if is_shipped else given

    keys = without_conflicts(of_preset | given, chosen)
    config = _parse(keys, typed)
    keys, on_rates = with_suitable_rates(config, keys, of_preset, layers * is_shipped, chosen)
    keys = envrl_defaults(config) | keys
    notes = [on_rates] if on_rates else []
    # The shipped models can write the shipped formats, so their files need not be fetched here.
    if "model.name" in chosen and "env.prompt_format" not in chosen:
        usual, writable = config.env.prompt_format, writable_format(config)
        if writable != usual:
            keys["env.prompt_format"] = writable
            notes.append(
                f"note: this model keeps <think> for its chat template, so env.prompt_format is "
                f"{writable}, not {usual}"
            )
    config = _parse(keys, typed)
    check_rereadable(config.model_dump(mode="json"), "the config, with its data files' entries,")

    in_version_1 = _differences(config, preset_in_version_1(of_preset) | given, typed)
    notes += departures(config, sections.get(PAPER, {}))
    return (
        config.with_provenance(Provenance(frozenset(chosen), in_version_1)),
        "\n".join([f"preset {preset} ({reason})", *notes]),
    )


def _split(
    recipe: Keys, lineage: Sequence[str]
) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """Returns a recipe's general keys, and its section for each of these presets."""
    presets, general = shipped("presets"), {}
    sections: dict[str, dict[str, Any]] = {name: {} for name in lineage}
    for key, value in recipe.items():
        if not key.startswith("presets."):
            general[key] = value
            continue
        name, _, inner = key.removeprefix("presets.").partition(".")
        if name not in presets:
            raise unknown_name("preset", name, presets)
        if name in lineage and inner:
            sections[name][inner] = value
    return general, sections


def _parse(keys: Keys, typed: Keys) -> Config:
    # A heading with nothing under it changes nothing.
    keys = {k: v for k, v in keys.items() if v not in (None, {}) or k not in _groups()}
    try:
        return Config.parse(nest(with_entries(keys, typed)))
    except InputError as error:
        raise traced_to_its_file(error, keys) from None


def _differences(config: Config, other_keys: Keys, typed: Keys) -> dict[str, dict[str, Any]]:
    """Returns, by group, the values of `other_keys` that are not those of `config`."""
    try:
        other = _parse(other_keys, typed)
    except InputError:  # No run can have begun with them.
        return {}
    return {
        name: {key: value for key, value in theirs if value != getattr(ours, key)}
        for (name, ours), (_, theirs) in zip(config, other, strict=True)
        if ours != theirs
    }


def _env_pins(keys: Mapping[str, Any]) -> dict[str, Any]:
    if (name := keys.get("env.name", "sokoban")) in (None, ""):
        raise InputError("env.name: a value is missing")
    import_path(name := str(name))
    prefix = "env." if plain_name(name) in ENVIRONMENTS else "env.config."
    given = {key.removeprefix(prefix): keys[key] for key in keys if key.startswith(prefix)}
    is_served = bool(keys.get("host.url"))
    return {prefix + key: pin for key, pin in pins(name, given, is_served).items()}


@cache
def _groups() -> set[str]:
    return {"presets"} | {key.rpartition(".")[0] for key in Config.dotted_keys() if "." in key}


def _find_recipe(source: str) -> Traversable:
    recipes = shipped("recipes")
    if os.path.isfile(source):  # Unlike pathlib, it takes a name that is too long as no file.
        return Path(source)
    if source.lower() in recipes:
        return recipes[source.lower()]
    if Path(source).suffix or Path(source).name != source:
        raise InputError(f"there is no config file {source}")
    raise unknown_name("recipe", source, recipes)


def _is_shipped(file: Traversable | None) -> bool:
    """Whether a file is one of our recipes, named by its path or not."""
    ours = (os.path.realpath(str(each)) for each in shipped("recipes").values())
    return os.path.realpath(str(file)) in ours


def _choose_preset(
    flag: str, keys: Mapping[str, object], hardware: Hardware | None
) -> tuple[str, str]:
    in_config = keys.get("preset")
    if flag != "auto":
        return flag, "asked for with --preset"
    if in_config not in (None, "auto"):
        return str(in_config), "named in the config"
    name = keys.get("model.name")
    if name == NANO:
        return "cpu", "auto: the model is nano"
    preset, reason = preset_for(hardware or machine(), is_pretrained=name is not None)
    return preset, f"auto: {reason}"
