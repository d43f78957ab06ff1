"""The keys of a remote environment's config that the client keeps and does not send on."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, JsonValue

from vagen_jax.errors import InputError, first_line
from vagen_jax.inputs.settings import Settings, check_url

KEY_VARIABLE = "GYM_API_KEY"


def check_server_url(url: str | None) -> str | None:
    """Returns `url`, and raises `ValueError` if it is malformed or holds a secret."""
    return check_url(url, "http://localhost:8000", KEY_VARIABLE)


def _parse_urls(urls: str | tuple[str, ...]) -> tuple[str, ...]:
    """Splits URLs at semicolons and line ends, leaves out `#` comments, and checks each."""
    lines = map(str.strip, re.split(r"[;\n]", urls if isinstance(urls, str) else ";".join(urls)))
    kept = [line.rstrip("/") for line in lines if line and not line.startswith("#")]
    return tuple(filter(None, map(check_server_url, kept)))


class ClientConfig(Settings):
    """VAGEN's client keys, and two `served_` keys that `host.url` sets."""

    base_urls: Annotated[str | tuple[str, ...], AfterValidator(_parse_urls)] = ()
    url_file: str | None = None
    token: str | None = Field(default=None, repr=False)
    timeout: float = Field(default=120.0, gt=0)
    retries: int = Field(default=6, ge=0, le=100)
    backoff: float = Field(default=2.0, ge=0)
    max_delay: float = Field(default=64.0, ge=0)
    backoff_jitter_min: float = Field(default=0.7, ge=0)
    backoff_jitter_range: float = Field(default=0.6, ge=0)
    failover_after_failures: int = Field(default=4, ge=0)
    log_retries: bool = False
    served_name: str | None = None  # Our server refuses to stand in for another environment.
    served_config: dict[str, JsonValue] = {}  # Its keys may be named like these.

    @classmethod
    def from_env_config(cls, config: Mapping[str, Any]) -> Self:
        """Parses the client's keys out of an environment's config, and ignores the others."""
        return cls.parse({key: config[key] for key in cls.model_fields if key in config})

    def urls(self) -> list[str]:
        """Returns the servers' URLs, from `base_urls` or else from `url_file`."""
        urls = list(self.base_urls)
        if not urls and self.url_file is not None:
            try:
                urls += _parse_urls(Path(self.url_file).expanduser().read_text("utf-8-sig"))
            except (OSError, ValueError) as error:
                raise InputError(f"url_file: {first_line(error)}") from None
        if not urls:
            raise InputError("base_urls or url_file should hold URLs such as http://host:8000")
        return urls


class OpenEnvConfig(Settings):
    """The keys of `env.config` for `env.name=openenv`."""

    base_urls: Annotated[str | tuple[str, ...], AfterValidator(_parse_urls), Field(min_length=1)]
    api_key: str | None = Field(default=None, repr=False)
    goal: str | None = None
    show: tuple[str, ...] = ()
    reset: dict[str, JsonValue] = {}
    success_return: float | None = None


def for_server(config: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the keys that are sent to the server, which decide the episodes on any server."""
    others = {key: value for key, value in config.items() if key not in ClientConfig.model_fields}
    return others | dict(config.get("served_config", {}))


def checked_key(key: str | None) -> str | None:
    """Returns an API key without its outer spaces, or None if it is blank.

    It raises `InputError` if no header can hold the key, since a library's refusal would print it.
    """
    if (key := (key or "").strip()) and not (key.isascii() and key.isprintable()):
        raise InputError(f"the key, in token or {KEY_VARIABLE}, should be printable ASCII")
    return key or None
