"""The base of every group of settings: frozen, strictly typed, with one-line errors."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal, Self, get_args, get_origin
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, field_validator

from vagen_jax.errors import InputError, unknown_name
from vagen_jax.inputs.redaction import kind_of, redacted_key, redacted_value

# A thousand moves at this reward, squared and summed over a large batch, still fit in float32.
MAX_MAGNITUDE = 1e12
# Keys with these endings are only compared with, and a huge value is how people switch them off.
_THRESHOLDS = ("timeout", "deadline", "delay", "clip", "norm", "return")


class Settings(BaseModel):
    """A frozen, strictly typed group of config keys, which refuses keys that it does not know.

    A subclass declares each key as a pydantic field, whose docstring is its entry in
    `docs/keys.md`. Make one with `parse`, which raises InputError with one line.

    Example:
        >>> class Maze(Settings):
        ...     size: int = 5
        >>> Maze.parse({"size": 7}).size
        7
    """

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        strict=True,
        allow_inf_nan=False,
        hide_input_in_errors=True,
        use_attribute_docstrings=True,
    )

    @field_validator("*", mode="before")
    @classmethod
    def _accept_yaml_spellings(cls, value: Any, info: ValidationInfo) -> Any:
        """Takes a list for a tuple, `1e3` for a count, and a choice in any letter case."""
        if isinstance(value, list):
            return tuple(value)
        if isinstance(value, float) and value.is_integer() and abs(value) < 2**63:
            return int(value)
        if not isinstance(value, str):
            return value
        choices = _choices(cls.model_fields[str(info.field_name)].annotation)
        return next((each for each in choices if each.lower() == value.lower()), value)

    @field_validator("*")
    @classmethod
    def _check_magnitude(cls, value: Any, info: ValidationInfo) -> Any:
        """Bounds every reward, weight and rate here, so that a new key cannot forget to."""
        if is_too_large(str(info.field_name), value):
            raise ValueError("should be at most 1e12, so that sums cannot overflow float32")
        return value

    @classmethod
    def parse(cls, values: Mapping[str, Any], prefix: str = "") -> Self:
        """Returns validated settings, or raises InputError naming the dotted key after `prefix`."""
        try:
            return cls.model_validate(dict(values))
        except ValidationError as error:
            problem = error.errors()[0]
        key = prefix + ".".join(part for part in map(str, problem["loc"]) if not part.isdigit())
        if problem["type"] == "extra_forbidden":
            unknown = redacted_key(_first_leaf(key, problem["input"]))
            raise unknown_name("key", unknown, cls.dotted_keys(prefix))
        key = redacted_key(key).removesuffix("...")
        cause = problem.get("ctx", {}).get("error")
        if isinstance(cause, InputError):
            raise cause
        if cause is not None:
            raise InputError(f"{key.rstrip('.')}: {cause}".removeprefix(": "))
        if problem["type"] == "missing":
            raise InputError(f"{key}: a value is missing")
        message = problem["msg"].replace("Input should", "should").replace("tuple", "list")
        if problem["type"] in ("model_type", "dict_type"):
            raise InputError(f"{key}: should be a group of keys, got {kind_of(problem['input'])}")
        raise InputError(f"{key}: {message}, got {redacted_value(key, problem['input'])}")

    @classmethod
    def dotted_keys(cls, prefix: str = "") -> Iterator[str]:
        """Yields the dotted name of every key in this group and in the groups within it."""
        for name, field in cls.model_fields.items():
            group = field.annotation
            if isinstance(group, type) and issubclass(group, Settings):
                yield from group.dotted_keys(f"{prefix}{name}.")
            else:
                yield prefix + name


def sections_as_text(sections: Any) -> Any:
    """Writes a reply format that is a list of sections as its name, such as `<think><answer>`."""
    if not isinstance(sections, list | tuple):
        return sections
    if not sections or not all(isinstance(each, str) for each in sections):
        raise ValueError("should be a format's name, or a list of sections such as [think, answer]")
    return "".join(each if each == "..." else f"<{each.strip('<>')}>" for each in sections)


def is_too_large(key: str, value: Any) -> bool:
    """Returns whether a reward, weight or rate is so large that sums of it could overflow."""
    return isinstance(value, float) and abs(value) > MAX_MAGNITUDE and not key.endswith(_THRESHOLDS)


def check_url(url: str | None, example: str, key_is_in: str) -> str | None:
    """Returns `url`. Raises ValueError if it is no HTTP URL, or has a part that may be a secret.

    A config is written to the run folder, so a URL may hold no secret, and no error quotes it.
    """
    if url is not None:
        try:
            parts = urlsplit(url)
            is_url = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:  # Its message quotes the part at fault, which may be a password.
            is_url = False
        if not is_url:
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
    """Returns the first full key within a misspelt group, which is what the user typed."""
    while isinstance(value, dict) and value:
        name, value = next(iter(value.items()))
        key = f"{key}.{name}"
    return key
