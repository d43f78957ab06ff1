"""A server's address and key, and how secrets are kept out of what is shown or stored."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any, Self

from pydantic import JsonValue, PlainSerializer

from vagen_jax.errors import InputError
from vagen_jax.inputs.settings import check_url

_SHORTEST_SECRET = 8  # A shorter key is a placeholder such as "EMPTY", or a word of the reply.
_LONGEST_QUOTE = 300
_SECRET_NAME = re.compile(
    r"(?i)key|token|.*(api.?key|secret|password|authorization|credentials?)"
    r"|.*(access|auth|secret|api|hf).?(key|token)"
)
_KEY_LIKE = re.compile(r"\b(sk-|AIza|hf_|gsk_|xai-|Bearer )[\w*.-]{8,}")
_ESCAPE_CODE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")


def without_secrets(value: Any) -> Any:
    """Returns JSON data without the fields that are named like a secret."""
    if isinstance(value, dict):
        return {k: without_secrets(v) for k, v in value.items() if not _SECRET_NAME.fullmatch(k)}
    return list(map(without_secrets, value)) if isinstance(value, list) else value


ExtraBody = Annotated[dict[str, JsonValue], PlainSerializer(without_secrets)]
"""Further fields of a request. A config is written to disk, so its dump leaves out secrets."""


@dataclass(frozen=True)
class Credentials:
    """A server's address and API key, with the other secrets that must never be shown."""

    base_url: str | None  # None for the vendor's own.
    key_variable: str
    key: str = field(repr=False)
    other_secrets: tuple[str, ...] = field(repr=False)

    @classmethod
    def find(
        cls, config: Any, key_variable: str, url_variable: str, group: str, asked_by: str
    ) -> Self:
        """Returns the address and key from the config and the environment, or raises InputError.

        `config` holds the keys of `group`, which the messages name.
        """
        url = config.base_url or os.environ.get(url_variable) or None
        try:
            check_url(url, "http://localhost:8000/v1", f"{group}.api_key_env")
        except ValueError as error:
            raise InputError(f"${url_variable}: {error}") from None
        key = os.environ.get(key_variable, "").strip()
        if not key and url is None:
            raise InputError(
                f"{asked_by} needs a key in ${key_variable}, or {group}.base_url for a "
                "server of your own"
            )
        if not (key.isascii() and key.isprintable()):
            raise InputError(f"${key_variable} holds characters that no key has")
        return cls(url, key_variable, key, tuple(_secrets_in(config.extra_body)))

    @property
    def key_or_placeholder(self) -> str:
        """The key, or a stand-in: an SDK insists on one, though one's own server may want none."""
        return self.key or "unused"

    def redact(self, text: str) -> str:
        """Returns a model's text without our secrets, and fit to be encoded."""
        for secret in (self.key, *self.other_secrets):
            text = text.replace(secret, "[key]") if len(secret) >= _SHORTEST_SECRET else text
        return text.encode(errors="replace").decode()

    def quote_error(self, text: str) -> str:
        """Returns a server's message as one short line, with no key and no escape code."""
        # Keys are hidden before any cut, which could leave a part of one.
        for secret in filter(None, (self.key, *self.other_secrets)):
            is_short = len(secret) < _SHORTEST_SECRET
            pattern = rf"(?<!\w){re.escape(secret)}(?!\w)" if is_short else re.escape(secret)
            text = re.sub(pattern, "[key]", text)
        text = _ESCAPE_CODE.sub("", text[: 10 * _LONGEST_QUOTE])
        text = "".join(each if each.isprintable() else " " for each in text)
        text = _KEY_LIKE.sub("[key]", " ".join(text.split()))
        return text if len(text) <= _LONGEST_QUOTE else text[: _LONGEST_QUOTE - 3] + "..."


def _secrets_in(value: Any, is_secret: bool = False) -> Iterator[str]:
    """Yields the strings in JSON data that stand under a name like a secret's."""
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _secrets_in(inner, is_secret or bool(_SECRET_NAME.fullmatch(name)))
    elif isinstance(value, list):
        for inner in value:
            yield from _secrets_in(inner, is_secret)
    elif is_secret and isinstance(value, str):
        yield value
