"""Quotes a user's config in error messages, without the passwords and tokens that it may hold."""

import re
from typing import Any

_SECRET_KEY = re.compile(r"(?i)(token|secret|password|authorization|api[-_]?key(_env)?|urls?)\b")
# A bare `key` or `token` is as likely to name a column or a game's piece.
_CREDENTIAL = re.compile(
    r"(?i).*(api.?key|secret|password|authorization|(access|auth|api|hf|secret).?(key|token))"
)
_SHORT_WORD = re.compile(r"[\w.,+%-]{0,24}")
_KINDS: dict[type, str] = {
    **{str: "text", list: "a list", tuple: "a list", dict: "a group of keys"},
    **{int: "a number", float: "a number", bool: "true or false", type(None): "nothing"},
}


def without_credentials(keys: Any) -> Any:
    """Returns a config's keys, nested or dotted, without the texts that are named as secrets."""
    if isinstance(keys, dict):
        return {
            key: without_credentials(value)
            for key, value in keys.items()
            if not (isinstance(value, str) and _CREDENTIAL.fullmatch(key))
        }
    return list(map(without_credentials, keys)) if isinstance(keys, list) else keys


def redacted_key(key: str) -> str:
    """Cuts a key off where a value may have slipped into it, as in `token:abc`."""
    secret = _SECRET_KEY.search(key)
    kept = re.split(r"[:=]", key[: secret.end()] if secret else key)[0]
    return (kept if kept.isprintable() else repr(kept)[1:-1]) + "..." * (kept != key)


def redacted_value(key: str, value: object) -> str:
    """Returns a value as an error message may show it.

    Numbers and single short words are spelt out, unless the key is a secret's. Of anything else,
    only the type is named.
    """
    items = value if isinstance(value, list | tuple) and len(value) < 10 else [value]
    is_word = isinstance(value, str) and _SHORT_WORD.fullmatch(value)
    is_numbers = all(isinstance(item, int | float | None) for item in items)
    if (is_word or is_numbers) and not _SECRET_KEY.search(key):
        return repr(list(value) if isinstance(value, tuple) else value)
    return kind_of(value)


def kind_of(value: object) -> str:
    """Names a value's type as the manual does."""
    return _KINDS.get(type(value), f"a {type(value).__name__}")
