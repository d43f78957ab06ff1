"""Reads YAML as people save it, into flat dotted keys."""

import re
from collections.abc import Iterator, Mapping
from importlib.resources.abc import Traversable
from typing import Any

import yaml

from vagen_jax.errors import InputError
from vagen_jax.user_files import read_bytes

MAX_BYTES = 256 * 1024
MAX_DEPTH = 8
MAX_VALUES = 10_000


class _Loader(yaml.SafeLoader):
    _depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise InputError(f"nested deeper than the limit of {MAX_DEPTH} levels")
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node

    def construct_document(self, node: yaml.Node) -> Any:
        """Aliases can make a small file huge or endless, so count what it expands to first."""
        pending = [node]
        for seen in pending:
            if isinstance(seen, yaml.MappingNode):
                _refuse_repeated_keys(seen)
                pending += [part for pair in seen.value for part in pair]
            elif isinstance(seen, yaml.SequenceNode):
                pending += seen.value
            if len(pending) > MAX_VALUES:
                raise InputError(f"holds more than the limit of {MAX_VALUES} values")
        return super().construct_document(node)


class _Dumper(yaml.SafeDumper):
    pass


_PADDED_NUMBER = re.compile(r"^[-+]?0\d+$")


def _read_integer(loader: _Loader, node: yaml.ScalarNode) -> int:
    return int(node.value) if _PADDED_NUMBER.match(node.value) else loader.construct_yaml_int(node)


# YAML 1.1 reads 1e-6 and 1.0e6 as text, and 010 as eight.
_Loader.add_constructor("tag:yaml.org,2002:int", _read_integer)
for _side in (_Loader, _Dumper):
    _side.add_implicit_resolver("tag:yaml.org,2002:int", _PADDED_NUMBER, list("-+0"))
    _side.add_implicit_resolver(
        "tag:yaml.org,2002:float",
        re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"),
        list("-+0123456789."),
    )


def read_keys(file: Traversable) -> dict[str, Any]:
    """UTF-8 or UTF-16, with or without a BOM, with any line ends."""
    document = _load(read_bytes(file, MAX_BYTES), str(file))
    if not isinstance(document, dict):
        raise InputError(f"{file} should hold keys and values, such as 'seed: 0'")
    keys: dict[str, Any] = {}
    for written, value in flatten(document):
        if (key := in_lower_case(written)) in keys:
            raise InputError(f"{file} sets '{key}' twice")
        keys[key] = value
    return keys


def in_lower_case(key: str) -> str:
    """All but the part that is passed on to someone else's code."""
    found = re.search(r"(?i)(^|\.)(config|extra_body)\.", key)
    return key.lower() if found is None else key[: found.end()].lower() + key[found.end() :]


def lines_of_keys(file: Traversable) -> dict[str, int]:
    """Of a file that `read_keys` has accepted. A list's items count as keys 1, 2 and so on."""

    def within(node: Any, prefix: str) -> Iterator[tuple[str, int]]:
        items: Any = []
        if isinstance(node, yaml.MappingNode):
            items = [(key.value, key, value) for key, value in node.value]
        elif isinstance(node, yaml.SequenceNode):
            items = [(number, item, item) for number, item in enumerate(node.value, start=1)]
        for name, start, value in items:
            yield in_lower_case(f"{prefix}{name}"), start.start_mark.line + 1
            yield from within(value, f"{prefix}{name}.")

    return dict(within(yaml.compose(file.read_bytes(), _Loader), ""))


def line_named_in(message: str, lines: Mapping[str, int]) -> int | None:
    """That of the first key which the message names."""
    named = (word.rstrip(".") for word in re.findall(r"[\w.-]+", message))
    return next((lines[word] for word in named if word in lines), None)


def read_override(argument: str) -> dict[str, Any]:
    """One `key=value`. A value that is no number, truth value, null, list or group is text."""
    key, equals, text = argument.partition("=")
    if not equals or not key:
        raise InputError(f"expected key=value, got {argument!r}")
    is_yaml = re.fullmatch(r"[\w.+-]*\w[\w.+-]*|[\[{\"'].+", text, re.DOTALL)
    return dict(flatten({key: _load(text, argument) if is_yaml else text}))


def as_typed(value: object) -> str:
    """A number, a truth value, a name or None, as it stands in an override."""
    return "null" if value is None else str(value).lower()


def write_yaml(values: Mapping[str, Any]) -> str:
    return yaml.dump(values, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def check_rereadable(values: Mapping[str, Any], what: str) -> None:
    """A run folder's config is read again under the same limits."""
    content = write_yaml(values).encode()
    if len(content) > MAX_BYTES:
        raise InputError(f"{what} is larger than the limit of {MAX_BYTES // 1024} KiB")
    _load(content, what.rstrip(","))


def flatten(values: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping) and value:
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def nest(keys: Mapping[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for key, value in keys.items():
        if any(other.startswith(f"{key}.") for other in keys):
            if value in (None, {}):  # A heading whose keys are all commented out.
                continue
            inner = next(other for other in keys if other.startswith(f"{key}."))
            raise InputError(f"'{key}' and '{inner}' cannot both be set")
        *groups, name = key.split(".")
        place = nested
        for group in groups:
            place = place.setdefault(group, {})
        place[name] = value
    return nested


def _load(content: str | bytes, source: str) -> Any:
    try:
        return yaml.load(content, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{source}{line}: not valid YAML: {error.problem}") from None
    except yaml.YAMLError:
        raise InputError(f"{source}: not UTF-8 or UTF-16 text") from None
    except ValueError as error:
        raise InputError(f"{source}: {error}") from None
    except (LookupError, AttributeError):
        raise InputError(f"{source}: a value does not suit its !!tag") from None


def _refuse_repeated_keys(mapping: yaml.MappingNode) -> None:
    seen = set()
    for key, _ in mapping.value:
        if str(key.value) in seen:
            raise InputError(f"line {key.start_mark.line + 1} repeats the key '{key.value}'")
        seen.add(str(key.value))
