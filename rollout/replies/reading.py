"""Parses a reply's sections on the host, where an action may be any text."""

import re
from typing import NamedTuple

from vagen_jax.rollout.formats import ActionGrammar, Content, ReplyFormat


class ParsedReply(NamedTuple):
    """The sections of a reply that follows its format. Positions count bytes."""

    spans: dict[str, tuple[int, int]]  # Of each section's body.
    segment_ends: list[int]  # Each with its tag.
    choice: int  # Among a section's several tags; 0 if the format has none.
    action: str


def read_reply(reply_format: ReplyFormat, reply: bytes, start: int = 0) -> ParsedReply | None:
    """Finds the sections of `reply[start:]`, or returns None if it breaks the format.

    The rules are those of `ReplyMachine`, except that the answer need only hold some text.

    >>> read_reply(format_named("answer"), b"Easy. <answer>go to desk 1</answer>").action
    'go to desk 1'
    """
    next_tag = re.compile(b"|".join([*map(re.escape, reply_format.tags), rb"\Z"]))
    spans, ends, choice, action, at = {}, [], None, "", start
    for segment in reply_format.segments():
        start = at
        found = next(next_tag.finditer(reply, at))
        is_opening = segment.optional_opening and found[0] == segment.optional_opening.encode()
        if is_opening and not reply[at : found.start()].strip():
            at = found.end()
            found = next(next_tag.finditer(reply, at))
        body, tag = reply[at : found.start()].strip(), found[0].decode()
        if tag not in (segment.tags if choice is None else [segment.tag(choice)]):
            return None
        if segment.content is not Content.ANY and bool(body) == (segment.content is Content.BLANK):
            return None
        if len(segment.tags) > 1:
            choice = segment.tags.index(tag)
        if segment.section:
            spans[segment.section] = start, found.start()
        if segment.content is Content.ACTIONS:
            action = body.decode(errors="replace")
        ends.append(at := found.end())
    return ParsedReply(spans, ends, choice or 0, action)


def split_reply(
    reply_format: ReplyFormat, actions: ActionGrammar | None, reply: str
) -> tuple[str, ...]:
    """Cuts a reply into the pieces that constrained decoding tokenises one by one.

    It stays whole if it is invalid, or has anything between its sections.
    """
    encoded = reply.encode()
    if (reading := read_reply(reply_format, encoded)) is None:
        return (reply,)
    bodies = {}
    for segment in reply_format.segments():
        if segment.section is not None:
            body = encoded[slice(*reading.spans[segment.section])].decode()
            bodies[segment.section] = [body.removeprefix(segment.optional_opening)]
            if segment.content is Content.ACTIONS and actions is not None:
                bodies[segment.section] = actions.pieces(body)
    pieces = tuple(reply_format.pieces(bodies, reading.choice))
    return pieces if "".join(pieces) == reply else (reply,)
