"""Reads YAML as people save it, into flat dotted keys."""

import re
from collections.abc import Iterator, Mapping
from importlib.resources.abc import Traversable
from typing import Any

import yaml

from vagen_jax.errors import InputError
from vagen_jax.inputs.files import read_bytes
from vagen_jax.inputs.redaction import redacted_key

MAX_BYTES = 256 * 1024
MAX_DEPTH = 8
MAX_VALUES = 10_000
MAX_KEY_CHARACTERS = MAX_NUMBER_CHARACTERS = 256

_INTEGER, _FLOAT, _MERGE = (f"tag:yaml.org,2002:{name}" for name in ("int", "float", "merge"))
_COLON_REACH = 1024
_TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels"
_TOO_MANY = f"holds more than the limit of {MAX_VALUES} values"
_KEY_TOO_LONG = f"a key is longer than the limit of {MAX_KEY_CHARACTERS} characters"


class _Loader(yaml.SafeLoader):
    _depth = _values = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self._depth, self._values = self._depth + 1, self._values + 1
        if self._depth > MAX_DEPTH:
            raise InputError(_TOO_DEEP)
        if self._values > MAX_VALUES:
            raise InputError(_TOO_MANY)
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node

    def construct_document(self, node: yaml.Node) -> Any:
        _check_with_aliases_expanded(node)
        return super().construct_document(node)

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        line = node.start_mark.line + 1
        if node.tag in (_INTEGER, _FLOAT) and len(node.value) > MAX_NUMBER_CHARACTERS:
            raise InputError(
                f"line {line} has a number beyond the limit of {MAX_NUMBER_CHARACTERS} characters"
            )
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError, AttributeError, TypeError):
            # Python's own message would quote the value, which may be a secret.
            kind = node.tag.rpartition(":")[2]
            raise InputError(f"line {line} has a value that is no valid {kind}") from None


class _Dumper(yaml.SafeDumper):
    pass


_PADDED_NUMBER = re.compile(r"^[-+]?0\d+$")


def _read_integer(loader: _Loader, node: yaml.ScalarNode) -> int:
    return int(node.value) if _PADDED_NUMBER.match(node.value) else loader.construct_yaml_int(node)


# YAML 1.1 reads 1e-6 and 1.0e6 as text, and 010 as eight.
_Loader.add_constructor(_INTEGER, _read_integer)
for _side in (_Loader, _Dumper):
    _side.add_implicit_resolver(_INTEGER, _PADDED_NUMBER, list("-+0"))
    _side.add_implicit_resolver(
        _FLOAT, re.compile(r"^[-+]?(\d+(\.\d*)?|\.\d+)[eE][-+]?\d+$"), list("-+0123456789.")
    )


def read_keys(file: Traversable) -> dict[str, Any]:
    """UTF-8 or UTF-16, with or without a BOM, with any line ends."""
    document = _load(read_bytes(file, MAX_BYTES), str(file))
    if not isinstance(document, dict):
        raise InputError(f"{file} should hold keys and values, such as 'seed: 0'")
    keys: dict[str, Any] = {}
    for written, value in _dotted_keys(document, str(file)):
        if (key := in_lower_case(written)) in keys:
            raise InputError(f"{file} sets '{redacted_key(key)}' twice")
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
        raise InputError(f"expected key=value, got '{redacted_key(argument)}'")
    is_yaml = re.fullmatch(r"[.+-]*\w[\w.+-]*|[\[{\"'].+", text, re.DOTALL)
    value = _load(text, redacted_key(key)) if is_yaml else text
    return dict(_dotted_keys({key: value}, "the command line"))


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
    """Turns dotted keys back into groups within groups."""
    first_inner_keys = {
        key[: dot.start()]: key for key in reversed(list(keys)) for dot in re.finditer(r"\.", key)
    }
    nested: dict[str, Any] = {}
    for key, value in keys.items():
        if key in first_inner_keys:
            if value in (None, {}):  # A heading whose keys are all commented out.
                continue
            outer, inner = redacted_key(key), redacted_key(first_inner_keys[key])
            raise InputError(f"'{outer}' and '{inner}' cannot both be set")
        *groups, name = key.split(".")
        place = nested
        for group in groups:
            place = place.setdefault(group, {})
        place[name] = value
    return nested


def _dotted_keys(values: Mapping[Any, Any], source: str) -> Iterator[tuple[str, Any]]:
    for key, value in flatten(values):
        if len(key) > MAX_KEY_CHARACTERS:
            raise InputError(f"{source}: {_KEY_TOO_LONG}")
        if key.count(".") > MAX_DEPTH:
            raise InputError(f"{source}: {_TOO_DEEP}")
        yield key, value


def _load(content: str | bytes, source: str) -> Any:
    try:
        return yaml.load(content, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{source}{line}: not valid YAML: {_problem(error)}") from None
    except yaml.YAMLError:
        raise InputError(f"{source}: not UTF-8 or UTF-16 text") from None
    except (ValueError, OverflowError) as error:
        raise InputError(f"{source}: {error}") from None


def _problem(error: yaml.MarkedYAMLError) -> str:
    # YAML takes a secret that starts with * or ! for an alias or a tag, and quotes it.
    advice = "put quotes round text that starts with * or !"
    problem = re.sub(r"(alias|tag|handle) ['\"].*", rf"\1; {advice}", str(error.problem))
    # It looks only so far for a key's colon, and then blames the colon.
    is_far = error.problem_mark is not None and error.problem_mark.column > _COLON_REACH
    if is_far and re.search("':'|mapping values", problem):
        return f"{problem}, or {_KEY_TOO_LONG}"
    return problem


def _check_with_aliases_expanded(document: yaml.Node) -> None:
    """Aliases can make a small file huge or endless, so the limits hold for what it stands for."""
    pending, characters = [(document, 1)], 0
    for node, depth in pending:
        if isinstance(node, yaml.MappingNode):
            _check_keys(node)
            for key, value in node.value:
                # The groups under `<<` join this one, and so add no depth.
                step = -isinstance(value, yaml.SequenceNode) if key.tag == _MERGE else 1
                pending += [(key, depth), (value, depth + step)]
        elif isinstance(node, yaml.SequenceNode):
            pending += [(item, depth + 1) for item in node.value]
        else:
            characters += len(node.value)
        if len(pending) > MAX_VALUES:
            raise InputError(_TOO_MANY)
    if characters > MAX_BYTES:
        raise InputError(f"its aliases make it larger than the limit of {MAX_BYTES >> 10} KiB")
    if max(depth for _, depth in pending) > MAX_DEPTH:
        raise InputError(_TOO_DEEP)


def _check_keys(mapping: yaml.MappingNode) -> None:
    seen = set()
    for key, _ in mapping.value:
        line = key.start_mark.line + 1
        if not isinstance(key, yaml.ScalarNode):
            raise InputError(f"line {line} has a list or a group where a key should be")
        if len(key.value) > MAX_KEY_CHARACTERS:
            raise InputError(f"line {line}: {_KEY_TOO_LONG}")
        if key.value in seen:
            raise InputError(f"line {line} repeats the key '{redacted_key(key.value)}'")
        seen.add(key.value)
