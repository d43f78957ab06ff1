"""Builds a config. Later sources win: preset, recipe, the recipe's keys for that preset, overrides.

Until they are validated, values are kept flat, by dotted key, so that merging is `|`.
"""

import os
import re
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, reduce
from importlib.resources.abc import Traversable
from operator import or_
from pathlib import Path
from typing import Any

from huggingface_hub import utils as hub_utils

from vagen_jax.config import defaults, presets, yaml_files
from vagen_jax.config.defaults import Keys, RecipeSection
from vagen_jax.config.envs_files import traced_to_its_file, with_entries
from vagen_jax.config.presets import Hardware, read_preset, shipped
from vagen_jax.config.schema import Config, Provenance
from vagen_jax.config.versions import preset_in_version_1, recipe_in_version_1, upgraded
from vagen_jax.envs_host.registry import import_path, plain_name
from vagen_jax.envs_jax import ENVIRONMENTS
from vagen_jax.errors import InputError, unknown_name


def load_config(source: str | os.PathLike[str], *overrides: str, preset: str = "auto") -> Config:
    """Returns the config that `vagen-jax train --config SOURCE key=value ...` would train with.

    It prints nothing, and imports none of the code that the config names. If you name a model on
    the Hub, it may download the tokenizer, to choose a reply format that the model can write.

    Args:
        source: A built-in recipe's name, such as "sokoban", or the path of a YAML file. A run's
            own `config.yaml` is one.
        overrides: One "key=value" each, as on the command line. They win over the source.
        preset: A hardware preset's name, such as "cpu" or "gpu". "auto" takes the one that the
            source names, or else one that suits JAX's devices. Looking at those starts JAX, so
            set its options first.

    Raises:
        InputError: If an argument, a key or a value is wrong. The message says how to mend it.

    Example:
        >>> config = load_config("sokoban", "train.steps=100", preset="cpu")
        >>> config.train.steps, config.model.name
        (100, 'nano')
    """
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"source should be a recipe's name or a YAML file's path, not {type(source).__name__}; "
            'set keys after it, as in load_config("sokoban", "seed=1")'
        )
    for override in overrides:
        if not isinstance(override, str):
            raise InputError(
                f'an override should be a "key=value" string, not {type(override).__name__}; write '
                'load_config("sokoban", "seed=1", "train.steps=9"), or unpack a list of them with *'
            )
    if not isinstance(preset, str):
        raise InputError(
            f'preset should be "auto" or a name like "cpu", not {type(preset).__name__}'
        )
    name = os.path.expanduser(os.fsdecode(source))
    if not isinstance(source, str) and not os.path.isfile(name):  # A path never means a recipe.
        raise InputError(f"there is no config file {name}")
    with ExitStack() as stack:
        if not hub_utils.are_progress_bars_disabled():  # A model's tokenizer may be fetched.
            hub_utils.disable_progress_bars()
            stack.callback(hub_utils.enable_progress_bars)
        return resolve(name, preset, overrides)[0]


def resolve(
    source: str | None,
    preset: str = "auto",
    overrides: Sequence[str] = (),
    hardware: Hardware | None = None,
) -> tuple[Config, str]:
    """Returns the config for a recipe's name or a file, and lines that say which preset and why.

    Without a `source` there is no recipe. `hardware` stands in for this machine's.
    """
    file = None if source is None else _find_recipe(source)
    recipe = {} if file is None else upgraded(yaml_files.read_keys(file))
    pairs = (pair for text in overrides for pair in yaml_files.read_override(text).items())
    override_keys = {yaml_files.in_lower_case(key): value for key, value in pairs}
    if "version" in recipe:  # It states every key, and so more than its user has chosen.
        recipe = defaults.without_outdated(recipe, override_keys)
    names = {os.path.realpath(str(each)): name for name, each in shipped("recipes").items()}
    built_in = names.get(os.path.realpath(str(file)))  # Even if it was named by its path.
    try:
        preset, reason = presets.choose_preset(preset, recipe | override_keys, hardware)
        config, notes = _merge(preset, recipe, override_keys, built_in)
        if preset == presets.SMALLEST_GPU and reason.startswith("auto"):
            config = _with_earlier_choice(config, recipe, override_keys, built_in)
    except InputError as error:
        if file is None or not os.path.isfile(str(source)) or ", line " in str(error):
            raise
        raise _with_line(error, file, override_keys) from None
    return config, "\n".join([f"preset {preset} ({reason})", *notes])


def _merge(
    preset: str, recipe: Keys, overrides: Keys, built_in: str | None
) -> tuple[Config, list[str]]:
    """Returns the validated config, and notes on the defaults that differ from what is expected.

    `built_in` is the recipe's name, if it is one of ours.
    """
    preset_keys, lineage = read_preset(preset)
    general, by_preset = _split_recipe(recipe, lineage)
    sections = [RecipeSection(general, general)]
    for name, own in by_preset.items():
        sections.append(RecipeSection(own, read_preset(name)[0] | general | own))
    given, last = _for_preset(recipe, lineage), {**overrides, "preset": preset}
    if "env.levels" in overrides:
        given.pop("env.levels_digest", None)
    last |= _pinned_env_keys(preset_keys | given | last)
    given |= last
    user_keys = overrides if built_in else given

    keys, notes = defaults.without_unused(preset_keys | given, user_keys)
    keys, more_notes = defaults.adapted_to_model(
        _parse(keys, overrides), keys, preset_keys, sections if built_in else [], user_keys
    )
    config = _parse(keys, overrides)
    yaml_files.check_rereadable(config.model_dump(mode="json"))

    earlier = _for_preset(recipe_in_version_1(built_in, recipe), lineage) | last
    in_version_1 = _differences(config, preset_in_version_1(preset_keys) | earlier, overrides)
    notes += more_notes + presets.departures_from_paper(config, by_preset.get(presets.PAPER, {}))
    return config.with_provenance(Provenance(frozenset(user_keys), in_version_1)), notes


def _with_earlier_choice(
    config: Config, recipe: Keys, overrides: Keys, built_in: str | None
) -> Config:
    """Notes that version 1 took `gpu-small` for the same card, so that its runs still resume."""
    try:
        earlier = _merge("gpu-small", recipe, overrides, built_in)[0].with_defaults_of_version_1()
    except InputError:  # No run can have begun with it.
        return config
    return config.with_provenance(
        replace(config.provenance, in_version_1=_departures(config, earlier))
    )


def _for_preset(recipe: Keys, lineage: Sequence[str]) -> dict[str, Any]:
    """Returns the keys that a recipe sets under the last preset in `lineage`."""
    general, by_preset = _split_recipe(recipe, lineage)
    return reduce(or_, by_preset.values(), general)


def _split_recipe(
    recipe: Keys, lineage: Sequence[str]
) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """Returns a recipe's general keys, and its keys for each preset in `lineage`."""
    known, general = shipped("presets"), {}
    by_preset: dict[str, dict[str, Any]] = {name: {} for name in lineage}
    for key, value in recipe.items():
        if not key.startswith("presets."):
            general[key] = value
            continue
        name, _, inner = key.removeprefix("presets.").partition(".")
        if name not in known:
            raise unknown_name("preset", name, known)
        if name in lineage and inner:
            by_preset[name][inner] = value
    return general, by_preset


def _parse(keys: Keys, overrides: Keys) -> Config:
    # A heading with nothing under it changes nothing.
    keys = {k: v for k, v in keys.items() if v not in (None, {}) or k not in _headings()}
    try:
        return Config.parse(yaml_files.nest(with_entries(keys, overrides)))
    except InputError as error:
        raise traced_to_its_file(error, keys) from None


def _differences(config: Config, other_keys: Keys, overrides: Keys) -> dict[str, dict[str, Any]]:
    """Returns, by group, the values of `other_keys` that are not those of `config`."""
    try:
        other = _parse(other_keys, overrides)
    except InputError:  # No run can have begun with them.
        return {}
    return _departures(config, other)


def _departures(config: Config, other: Config) -> dict[str, dict[str, Any]]:
    return {
        name: {key: value for key, value in theirs if value != getattr(ours, key)}
        for (name, ours), (_, theirs) in zip(config, other, strict=True)
        if ours != theirs and name != "preset"
    }


def _pinned_env_keys(keys: Keys) -> dict[str, Any]:
    """Checks `env.name`, and returns the keys that record which files that environment plays."""
    if (name := keys.get("env.name", "sokoban")) in (None, ""):
        raise InputError("env.name: a value is missing")
    import_path(name := str(name))
    prefix = "env." if plain_name(name) in ENVIRONMENTS else "env.config."
    env_keys = {key.removeprefix(prefix): keys[key] for key in keys if key.startswith(prefix)}
    pinned = defaults.pinned_keys(name, env_keys, has_games=bool(keys.get("host.url")))
    return {prefix + key: value for key, value in pinned.items()}


def _with_line(error: InputError, file: Traversable, overrides: Keys) -> InputError:
    """Returns the error with the file and line of the key that it names, if the file set it."""
    lines = yaml_files.lines_of_keys(file)
    lines = {re.sub(r"^presets\.[^.]+\.", "", key): line for key, line in lines.items()}
    elsewhere = {*overrides, *_headings()}
    own = {key: line for key, line in lines.items() if key not in elsewhere}
    line = yaml_files.line_named_in(str(error), own)
    return error if line is None else InputError(f"{file}, line {line}: {error}")


@cache
def _headings() -> set[str]:
    """Returns the keys that stand for groups of other keys, such as `train`."""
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
