"""Reads YAML files and `key=value` overrides into flat dotted keys, within limits of size.

The dialect is PyYAML's YAML 1.1, except that `1e-6` is a number and `010` is ten. Stored configs
were written in it. ruamel.yaml would read some of their values differently under either version
(`y` and `n` under 1.1, `0o7` and `-.5` under 1.2), and quotes values, so secrets, in its errors.
"""

import re
from collections.abc import Iterator, Mapping
from importlib.resources.abc import Traversable
from typing import Any

import yaml

from vagen_jax.errors import InputError
from vagen_jax.inputs.files import decode_text, read_bytes
from vagen_jax.inputs.redaction import redacted_key

MAX_BYTES = 256 * 1024
MAX_DEPTH = 8
MAX_VALUES = 10_000
MAX_KEY_CHARACTERS = MAX_NUMBER_CHARACTERS = 256

_INTEGER, _FLOAT, _MERGE = (f"tag:yaml.org,2002:{name}" for name in ("int", "float", "merge"))
_PADDED_NUMBER = re.compile(r"^[-+]?0\d+$")
_EXPONENT_NUMBER = re.compile(r"^[-+]?(\d+(\.\d*)?|\.\d+)[eE][-+]?\d+$")
_COLON_REACH = 1024
_TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels"
_TOO_MANY = f"holds more than the limit of {MAX_VALUES} values"
_KEY_TOO_LONG = f"a key is longer than the limit of {MAX_KEY_CHARACTERS} characters"


class _Loader(yaml.SafeLoader):
    """A loader that stops at the limits, and whose errors quote no value."""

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
            if node.tag == _INTEGER and _PADDED_NUMBER.match(node.value):
                return int(node.value)
            return super().construct_object(node, deep)
        except (ValueError, LookupError, AttributeError, TypeError):
            # Python's own message would quote the value, which may be a secret.
            kind = node.tag.rpartition(":")[2]
            raise InputError(f"line {line} has a value that is no valid {kind}") from None


class _Dumper(yaml.SafeDumper):
    """A dumper that quotes any text which `_Loader` would read as a number."""


# YAML 1.1 reads 1e-6 and 1.0e6 as text, and 010 as eight.
for _side in (_Loader, _Dumper):
    _side.add_implicit_resolver(_INTEGER, _PADDED_NUMBER, list("-+0"))
    _side.add_implicit_resolver(_FLOAT, _EXPONENT_NUMBER, list("-+0123456789."))


def read_keys(file: Traversable) -> dict[str, Any]:
    """Returns a YAML file's values by dotted key. Raises InputError if it is bad or too large."""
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
    """Returns a dotted key in lower case, except for any part that goes to someone else's code."""
    found = re.search(r"(?i)(^|\.)(config|extra_body)\.", key)
    return key.lower() if found is None else key[: found.end()].lower() + key[found.end() :]


def lines_of_keys(file: Traversable) -> dict[str, int]:
    """Returns the line number of each dotted key, in a file that `read_keys` has accepted.

    A list's items count as keys 1, 2 and so on.
    """

    def within(node: Any, prefix: str) -> Iterator[tuple[str, int]]:
        items: Any = []
        if isinstance(node, yaml.MappingNode):
            items = [(key.value, key, value) for key, value in node.value]
        elif isinstance(node, yaml.SequenceNode):
            items = [(number, item, item) for number, item in enumerate(node.value, start=1)]
        for name, start, value in items:
            yield in_lower_case(f"{prefix}{name}"), start.start_mark.line + 1
            yield from within(value, f"{prefix}{name}.")

    return dict(within(yaml.compose(decode_text(read_bytes(file, MAX_BYTES)), _Loader), ""))


def line_named_in(message: str, lines: Mapping[str, int]) -> int | None:
    """Returns the line number of the first key that an error message names, if it names any."""
    named = (word.rstrip(".") for word in re.findall(r"[\w.-]+", message))
    return next((lines[word] for word in named if word in lines), None)


def read_override(argument: str) -> dict[str, Any]:
    """Returns the dotted keys that one `key=value` argument sets.

    A value that is no number, truth value, null, list or group is text.
    """
    key, equals, text = argument.partition("=")
    if not equals or not key:
        raise InputError(f"expected key=value, got '{redacted_key(argument)}'")
    is_yaml = re.fullmatch(r"[.+-]*\w[\w.+-]*|[\[{\"'].+", text, re.DOTALL)
    value = _load(text, redacted_key(key)) if is_yaml else text
    return dict(_dotted_keys({key: value}, "the command line"))


def format_value(value: object) -> str:
    """Spells a number, a truth value, a name or None as it would stand in an override."""
    return "null" if value is None else str(value).lower()


def write_yaml(values: Mapping[str, Any]) -> str:
    """Returns YAML that reads back as these values."""
    return yaml.dump(values, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def check_rereadable(config: Mapping[str, Any]) -> None:
    """Raises InputError if the config, once stored in a run folder, would be too large to read."""
    text, what = write_yaml(config), "the config, with its data files' entries"
    if len(text.encode()) > MAX_BYTES:
        raise InputError(f"{what}, is larger than the limit of {MAX_BYTES >> 10} KiB")
    _load(text, what)


def flatten(values: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields each value of nested groups with its dotted key. An empty group counts as a value."""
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
        return yaml.load(content if isinstance(content, str) else decode_text(content), _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{source}{line}: not valid YAML: {_problem(error)}") from None
    except (yaml.YAMLError, UnicodeError):
        raise InputError(f"{source}: not UTF-8 or UTF-16 text") from None
    except (ValueError, OverflowError) as error:
        raise InputError(f"{source}: {error}") from None


def _problem(error: yaml.MarkedYAMLError) -> str:
    """Returns PyYAML's account of a syntax error, without any secret that it quotes."""
    # YAML takes a secret that starts with * or ! for an alias or a tag, and quotes it.
    advice = "put quotes round text that starts with * or !"
    problem = re.sub(r"(alias|tag|handle) ['\"].*", rf"\1; {advice}", str(error.problem))
    # It looks only so far for a key's colon, and then blames the colon.
    is_far = error.problem_mark is not None and error.problem_mark.column > _COLON_REACH
    if is_far and re.search("':'|mapping values", problem):
        return f"{problem}, or {_KEY_TOO_LONG}"
    return problem


def _check_with_aliases_expanded(document: yaml.Node) -> None:
    """Raises InputError if the document would pass a limit with its aliases written out.

    Aliases can make a small file stand for a huge or endless one.
    """
    pending, characters = [(document, 1)], 0
    for node, depth in pending:
        if isinstance(node, yaml.MappingNode):
            _check_keys(node)
            for key, value in node.value:
                step = 1
                if key.tag == _MERGE:  # The groups under `<<` join this one, and so add no depth.
                    step = -1 if isinstance(value, yaml.SequenceNode) else 0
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
