"""Writes `keys.md` from the config's schema: python docs/keys.py"""

import json
import types
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic.fields import FieldInfo

from vagen_jax.config.schema import Config
from vagen_jax.envs_host.settings import HostEnvConfig
from vagen_jax.envs_jax import ENVIRONMENTS
from vagen_jax.envs_jax.settings import GameConfig
from vagen_jax.inputs.settings import Settings

PAGE = Path(__file__).with_suffix(".md")
_OPENING = """# Config keys

<!-- Written by docs/keys.py from the schema. Change the docstrings there, and run it. -->

These are the defaults before any preset or recipe.
[Configuration](configuration.md) says how keys are set.
"""
_EXPLAINED_IN = {
    "environments.md": ("env", "sokoban", "frozenlake"),
    "3d-tasks.md": ("navigation", "primitive_skill"),
    "custom-environments.md": ("other", "data", "host"),
    "models.md": ("model",),
    "rollouts.md": ("rollout",),
    "judge.md": ("judge",),
    "methods.md": (
        "harness",
        "algorithm",
        "rewards",
        "filter",
        "envrl",
        "self_imitation",
        "teacher",
    ),
    "training.md": ("cold_start", "train"),
    "distillation.md": ("distill",),
    "evaluation.md": ("api",),
    "runs.md": ("val",),
    "pods.md": ("mesh",),
    "viewing.md": ("wandb", "tensorboard"),
    "export.md": ("hub",),
}
_BOUNDS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<", "multiple_of": "by"}
_KINDS = {bool: "true or false", int: "integer", float: "number", str: "text"}


def page() -> str:
    groups = {name: kind for name, field in Config.model_fields.items() if (kind := _group(field))}
    plain = (row for row in _rows(Config, "") if "." not in row.split("|")[1])
    sections = [_section("General", "", plain)]
    shared = list(_rows(GameConfig, "env."))
    sections.append(_section("`env`: all built-in games", "env", iter(shared)))
    for name, game in ENVIRONMENTS.items():
        own = (row for row in _rows(game.config_type, "env.") if row not in shared)
        own = (row for row in own if not row.startswith("| `env.name`"))
        sections.append(_section(f"`env`: {name}", name, own))
    sections.append(_section("`env`: any other", "other", _rows(HostEnvConfig, "env.")))
    sections += [_section(f"`{n}`", n, _rows(kind, f"{n}.")) for n, kind in groups.items()]
    return "\n".join([_OPENING, *sections])


def _section(title: str, name: str, rows: Iterator[str]) -> str:
    pages = [f"See [{file}]({file}).\n" for file, own in _EXPLAINED_IN.items() if name in own]
    table = "\n".join(["| Key | Takes | Default | Meaning |", "|---|---|---|---|", *rows])
    return "\n".join([f"## {title}\n", *pages, f"{table}\n"])


def _rows(settings: type[Settings], prefix: str) -> Iterator[str]:
    for name, field in settings.model_fields.items():
        if group := _group(field):
            yield from _rows(group, f"{prefix}{name}.")
        elif prefix + name != "env":
            cells = f"`{prefix}{name}`", _takes(field), _default(field), _meaning(settings, name)
            yield "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _group(field: FieldInfo) -> type[Settings] | None:
    kind = field.annotation
    return kind if isinstance(kind, type) and issubclass(kind, Settings) else None


def _meaning(settings: type[Settings], name: str) -> str:
    """A class that only changes a key's default need not explain it again."""
    fields = (getattr(each, "model_fields", {}).get(name) for each in settings.__mro__)
    if not (texts := [each.description for each in fields if each and each.description]):
        raise ValueError(f"{settings.__name__}.{name} has no docstring")
    return " ".join(texts[0].split())


def _takes(field: FieldInfo) -> str:
    bounds = [
        f"{sign} {_short(getattr(rule, key))}"
        for rule in field.metadata
        for key, sign in _BOUNDS.items()
        if hasattr(rule, key)
    ]
    return f"{_kind(field.annotation)} {', '.join(bounds)}".strip()


def _short(bound: float) -> str:
    is_large_power = isinstance(bound, int) and bound > 10**6 and bound.bit_count() == 1
    return f"2^{int(bound).bit_length() - 1}" if is_large_power else str(bound)


def _kind(annotation: Any) -> str:
    origin, options = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Literal:
        return ", ".join(f"`{each}`" for each in options)
    if origin in (types.UnionType, typing.Union):
        return " or ".join(_kind(each) for each in options if each is not type(None))
    if origin is tuple and isinstance(options[0], type) and issubclass(options[0], Settings):
        return "file"
    return {tuple: "list", dict: "group"}.get(origin) or _KINDS[annotation]


def _default(field: FieldInfo) -> str:
    if field.is_required() or field.default in (None, (), {}) or "Unset:" in str(field.description):
        return ""
    return f"`{field.default if isinstance(field.default, str) else json.dumps(field.default)}`"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
