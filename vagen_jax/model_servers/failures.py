"""Tells from a server's error response what went wrong, and whether to ask again."""

import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from enum import Enum, auto
from typing import Any


class Cause(Enum):
    """The cause of a failed request."""

    KEY = auto()  # It is wrong, or may not use this model.
    CREDIT = auto()  # The account has none left, or has used up its quota for the day.
    NOT_FOUND = auto()
    UNAVAILABLE = auto()  # A rate limit, an outage or a lost connection.
    TIMEOUT = auto()
    CRASH = auto()  # The server failed while it worked on this request.
    OVERFLOW = auto()  # The conversation is longer than the model's context.
    UNPARSED = auto()  # The server could not parse what the model wrote.
    REJECTED = auto()  # The server turned this request down for any other reason.
    MALFORMED = auto()
    TOO_LARGE = auto()


class RequestFailed(Exception):
    """The error of a request that got no reply. `reason` is in the server's own words."""

    def __init__(
        self, kind: Cause, name: str, reason: str = "", delay: float | None = None
    ) -> None:
        super().__init__(name)
        self.kind, self.name, self.reason = kind, name, reason
        self.delay = delay  # The seconds that the server asks us to wait.

    def __str__(self) -> str:
        return f"{self.name}: {self.reason}" if self.reason else self.name

    @property
    def is_transient(self) -> bool:
        """Whether asking again may help."""
        return self.kind in (Cause.UNAVAILABLE, Cause.TIMEOUT, Cause.CRASH)

    def with_advice(self, what_to_check: str) -> str:
        return f"{str(self).removesuffix('.')}; check {what_to_check}"


# No status tells these apart, so they are known by their wording. The first match counts.
_WORDINGS = {
    # From llama.cpp, Ollama, vLLM and Groq. They quote the model, so they come first.
    Cause.UNPARSED: r"failed to parse input at|error parsing tool call|remaining in message header"
    r"|output_parse_failed|tool_use_failed",
    Cause.KEY: r"api_key_invalid|invalid_api_key|api key (not valid|expired)|incorrect api key",
    Cause.CREDIT: r"insufficient_quota|credit balance is too low",
    Cause.OVERFLOW: r"context.(length|limit|size|window)|(prompt|input) is too long"
    r"|max(imum)?.(model|prompt|allowed|allowed input).len|input token count|model token limit"
    r"|reduce the length of the messages|`inputs` (tokens|must have less)",
    # OpenRouter answers these with 403, as it does a key without permission.
    Cause.REJECTED: r"moderation|flagged|guardrail",
}
_BY_STATUS = {
    **dict.fromkeys((401, 403), Cause.KEY),
    **dict.fromkeys((409, 429, 502, 503, 529), Cause.UNAVAILABLE),
    **dict.fromkeys((408, 504, 524), Cause.TIMEOUT),
    402: Cause.CREDIT,
    404: Cause.NOT_FOUND,
    413: Cause.OVERFLOW,
}
_MOST_READ = 2**16  # Of an error's text, in characters.


def failure_in(status: int, headers: Mapping[str, str], content: bytes) -> RequestFailed | None:
    """Returns the error that a response reports, which it may do with status 200."""
    try:
        body = json.loads(content)
    except (ValueError, RecursionError):
        body = re.sub(r"<[^<>]*>", " ", content[:_MOST_READ].decode(errors="replace"))
    if status < 300:
        if not (body := _error_in_success(body)):
            return None
        code = str(body.get("code")) if isinstance(body, dict) else ""
        status = int(code) if re.fullmatch(r"[45][0-9][0-9]", code) else 500
    reason, delay = _reason(body), _delay(headers, content)
    kind = _kind(status, reason[:_MOST_READ], content[:_MOST_READ].decode(errors="replace"), delay)
    return RequestFailed(kind, f"HTTP {status}", reason, delay)


def _error_in_success(body: Any) -> Any:
    """Returns the error in a body with status 200, if there is one.

    A gateway has sent its status by the time that its provider fails.
    """
    match body:
        case {"error": error} if error:
            return error
        case {"choices": [{"error": error}, *_]} if error:
            return error
        case {"object": "error"}:
            return body
    return None


def _kind(status: int, reason: str, content: str, delay: float | None) -> Cause:
    """Returns the cause of a failure, from its wording first and then from its status."""
    # The rest of a body may echo the conversation, so only its codes are read.
    codes = re.findall(r'"(?:code|type|reason|quotaId)": *"(\w[\w-]*)"', content)
    said = " ".join([reason, *codes])
    worded = next((kind for kind, words in _WORDINGS.items() if re.search(words, said, re.I)), None)
    if status == 429:  # A limit on tokens per minute can be worded like an overflow.
        is_spent = worded is Cause.CREDIT or any("PerDay" in code for code in codes)
        return Cause.CREDIT if is_spent else Cause.UNAVAILABLE
    if status == 402 and delay is not None:  # OpenRouter's limit on spending in flight.
        return Cause.UNAVAILABLE
    return worded or _BY_STATUS.get(status, Cause.CRASH if status >= 500 else Cause.REJECTED)


def _reason(body: Any, depth: int = 6) -> str:
    """Returns the message, wherever this server puts it."""
    if isinstance(body, str):
        return body
    match body if depth else None:
        case [*items]:
            return "; ".join(filter(None, (_reason(each, depth - 1) for each in items[:3])))
        case {"loc": [*place], "msg": str(message)}:  # FastAPI's, for a field that it refuses.
            return f"{'.'.join(map(str, place))}: {message}"
        case {"message": str(message), "metadata": {"raw": str(provider)}}:  # OpenRouter's.
            return f"{message}: {provider}"
        case dict():
            inner = (_reason(body.get(name), depth - 1) for name in ("message", "error", "detail"))
            return next(filter(None, inner), "")
    return ""


def _delay(headers: Mapping[str, str], content: bytes) -> float | None:
    """Returns the longest wait that the headers or Google's `RetryInfo` ask for."""
    delays = list(map(float, re.findall(rb'"retryDelay": *"(\d+(?:\.\d+)?)s"', content)))
    with suppress(KeyError, ValueError):
        delays.append(float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        delays.append(float(headers["retry-after"]))
    with suppress(KeyError, ValueError, OverflowError):
        delays.append(parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return max((each for each in delays if each > 0), default=None)
