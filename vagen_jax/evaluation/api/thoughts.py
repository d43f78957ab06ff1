"""Puts a thought that a server parsed out back into the reply, where the format asks for one."""

import re

from vagen_jax.rollout.formats import THINK_CLOSE, THINK_OPEN, ReplyFormat

_ANY_TAG = re.compile(r"<(?=/?\w+>)")
_ACTION_TAG = re.compile(r"<(?=/?(answer|action)>)")
_LEADING_OBSERVATION = re.compile(r"\s*<(observation|perception)>.*?</\1>", re.DOTALL)


def asks_for_thought(reply_format: ReplyFormat) -> bool:
    """Returns whether replies in this format hold a thought."""
    return any(THINK_CLOSE in stretch.tags for stretch in reply_format.segments())


def with_thought(reply_format: ReplyFormat, thought: str, text: str) -> str:
    """Returns the reply as the model wrote it, before the server split it in two.

    As in our own models' thinking channel, an answer that is only tried out is never played.
    """
    if not thought.strip() or THINK_CLOSE in text:
        return text
    before, is_plain = "", reply_format.has("think")  # Else it holds sections, or is unknown.
    if is_plain and not reply_format.opens_with_thought:
        # What precedes the thought ends up on either side, depending on the server.
        before, text = _split_observation(text)
        if not before:
            before, thought = _split_observation(thought)
    thought = thought.strip().removeprefix(THINK_OPEN)
    thought = (_ANY_TAG if is_plain else _ACTION_TAG).sub("&lt;", thought)
    return f"{before}{THINK_OPEN}{thought}{THINK_CLOSE}{text.lstrip()}"


def with_shorter_thought(reply: bytes, size: int) -> bytes:
    """Cuts the end off the thought, if that brings the reply down to `size` bytes."""
    thought, closing, rest = reply.partition(THINK_CLOSE.encode())
    room = size - len(closing) - len(rest)
    if not closing or len(reply) <= size or room <= thought.find(b">") + 1:
        return reply
    return thought[:room].decode(errors="ignore").encode() + closing + rest


def _split_observation(text: str) -> tuple[str, str]:
    """Returns the observation that a text begins with, if any, and the rest."""
    found = _LEADING_OBSERVATION.match(text)
    return (found[0], text[found.end() :]) if found else ("", text)
