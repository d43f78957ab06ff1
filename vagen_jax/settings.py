"""The base of every group of settings: frozen, strictly typed, with one-line errors."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal, Self, get_args, get_origin
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, field_validator

from vagen_jax.errors import InputError, unknown_name


class Settings(BaseModel):
    """A key's docstring is its entry in `docs/keys.md`."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", strict=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    @field_validator("*", mode="before")
    @classmethod
    def _accept_yaml_spellings(cls, value: Any) -> Any:
        """YAML has no tuples, and reads `1e3` as a float even where a count is meant."""
        if isinstance(value, list):
            return tuple(value)
        if isinstance(value, float) and value.is_integer():
            return int(value)
        return value

    @field_validator("*", mode="before")
    @classmethod
    def _accept_a_choice_in_any_case(cls, value: Any, info: ValidationInfo) -> Any:
        if not isinstance(value, str):
            return value
        choices = _choices(cls.model_fields[str(info.field_name)].annotation)
        return next((each for each in choices if each.lower() == value.lower()), value)

    @classmethod
    def parse(cls, values: Mapping[str, Any], prefix: str = "") -> Self:
        """Validate `values`. Errors name keys in dotted form, after `prefix`."""
        try:
            return cls.model_validate(dict(values))
        except ValidationError as error:
            problem = error.errors()[0]
        key = prefix + ".".join(part for part in map(str, problem["loc"]) if not part.isdigit())
        if problem["type"] == "extra_forbidden":
            raise unknown_name("key", _first_leaf(key, problem["input"]), cls.dotted_keys(prefix))
        cause = problem.get("ctx", {}).get("error")
        if isinstance(cause, InputError):
            raise cause
        if cause is not None:
            raise InputError(f"{key.rstrip('.')}: {cause}".removeprefix(": "))
        if problem["type"] == "missing":
            raise InputError(f"{key}: a value is missing")
        message = problem["msg"].replace("Input should", "should").replace("tuple", "list")
        if problem["type"] == "model_type":
            message = "should be a group of keys"
        raise InputError(f"{key}: {message}, got {problem['input']!r}")

    @classmethod
    def dotted_keys(cls, prefix: str = "") -> Iterator[str]:
        for name, field in cls.model_fields.items():
            group = field.annotation
            if isinstance(group, type) and issubclass(group, Settings):
                yield from group.dotted_keys(f"{prefix}{name}.")
            else:
                yield prefix + name


def check_url(url: str | None, example: str, key_is_in: str) -> str | None:
    """A config is written to the run folder, so a URL may neither hold nor echo a secret."""
    if url is not None:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError(f"should be a URL such as {example}")
        if "@" in parts.netloc or parts.query or parts.fragment:
            raise ValueError(f"may hold no password or query; see {key_is_in}")
    return url


def _choices(annotation: Any) -> Iterator[str]:
    for each in get_args(annotation):
        if get_origin(annotation) is not Literal:
            yield from _choices(each)
        elif isinstance(each, str):
            yield each


def _first_leaf(key: str, value: Any) -> str:
    """A misspelt group is reported with a key inside it, as the user typed it."""
    while isinstance(value, dict) and value:
        name, value = next(iter(value.items()))
        key = f"{key}.{name}"
    return key
