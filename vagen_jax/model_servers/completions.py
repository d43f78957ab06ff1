"""Reads the body of a successful response, in each vendor's format."""

from typing import Any, Literal, NamedTuple

from vagen_jax.model_servers.failures import Cause, RequestFailed

Finish = Literal["stop", "length", "refusal"]

_FINISHES: dict[str | None, Finish] = {
    "length": "length",
    "model_length": "length",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "content_filter": "refusal",
    "refusal": "refusal",
}
_BROKEN_OFF = ("error", "abort", "aborted", "insufficient_system_resource")


class Completion(NamedTuple):
    """A model's reply, in the same form for every vendor."""

    text: str | None  # None if the message has no content.
    thought: str = ""  # What the server parsed out as the model's reasoning.
    finish: Finish = "stop"
    input_tokens: int = 0
    output_tokens: int = 0


def from_openai(body: Any) -> Completion:
    """Returns the reply in a chat completion, or raises if the server broke it off."""
    choice = body["choices"][0]
    message, reason = choice["message"], choice.get("finish_reason")
    if reason in _BROKEN_OFF:
        raise RequestFailed(Cause.CRASH, f"a reply that the server broke off ({reason})")
    text, refused = message.get("content"), message.get("refusal")
    named = (message.get("reasoning_content"), message.get("reasoning"))
    thought = next((each for each in named if each and isinstance(each, str)), "")
    if not isinstance(text, str | None):
        refused = refused or _joined(text, "refusal")
        text, thought = _joined(text, "text"), thought or _joined(text, "thinking")
    finish = "refusal" if refused else _FINISHES.get(reason, "stop")
    counts = (_tokens(body.get("usage"), name) for name in ("prompt_tokens", "completion_tokens"))
    return Completion(text, thought, finish, *counts)


def from_anthropic(body: Any) -> Completion:
    """Returns the reply in a response of Anthropic's Messages API."""
    usage, cached = body.get("usage"), ("cache_read_input_tokens", "cache_creation_input_tokens")
    return Completion(
        _joined(body["content"], "text"),
        _joined(body["content"], "thinking"),
        _FINISHES.get(body.get("stop_reason"), "stop"),
        _tokens(usage, "input_tokens", *cached),
        _tokens(usage, "output_tokens"),
    )


def from_gemini(body: Any) -> Completion:
    """Returns the reply in a response of Gemini's `generateContent`."""
    parts: list[Any] = []
    if body.get("candidates"):
        candidate = body["candidates"][0]
        parts = (candidate.get("content") or {}).get("parts") or []
        reason = candidate.get("finishReason") or "STOP"
    else:
        reason = body["promptFeedback"]["blockReason"]
    # Every other reason is a filter's, or says that the model wrote something unusable.
    finish: Finish = "stop" if reason == "STOP" else _FINISHES.get(reason.lower(), "refusal")
    usage = body.get("usageMetadata")
    return Completion(
        "".join(part.get("text", "") for part in parts if not part.get("thought")),
        "".join(part.get("text", "") for part in parts if part.get("thought")),
        finish,
        _tokens(usage, "promptTokenCount"),
        _tokens(usage, "candidatesTokenCount", "thoughtsTokenCount"),
    )


def _joined(parts: Any, kind: str) -> str:
    """Returns the text of all parts of one type. Mistral nests a further list in a thought."""
    own = (part[kind] for part in parts if part["type"] == kind)
    return "".join(each if isinstance(each, str) else _joined(each, "text") for each in own)


def _tokens(usage: Any, *names: str) -> int:
    """Returns the sum of these counts. A missing or absurd one is 0, as the reply is still good."""
    counts = map(usage.get, names) if isinstance(usage, dict) else ()
    return sum(each for each in counts if isinstance(each, int) and 0 <= each < 2**31)
