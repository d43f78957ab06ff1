"""Reads a reply's sections on the host, where an action may be any text."""

import re
from typing import NamedTuple

from vagen_jax.rollout.formats import ActionGrammar, Content, ReplyFormat


class Reading(NamedTuple):
    """Of a reply that follows its format. Places are in bytes."""

    spans: dict[str, tuple[int, int]]  # Of each section's body.
    stretch_ends: list[int]  # Each with its tag.
    choice: int  # Among a section's several tags; 0 if the format has none.
    action: str


def read_reply(reply_format: ReplyFormat, reply: bytes, start: int = 0) -> Reading | None:
    """By the automaton's rules, but for the action list, which need only hold some text."""
    stretches = reply_format.stretches()
    tags = {tag for each in stretches for tag in (*each.tags, each.optional_opening) if tag}
    next_tag = re.compile("|".join([*map(re.escape, tags), r"\Z"]).encode())
    spans, ends, choice, action, at = {}, [], None, "", start
    for stretch in stretches:
        start = at
        found = next(next_tag.finditer(reply, at))
        is_opening = stretch.optional_opening and found[0] == stretch.optional_opening.encode()
        if is_opening and not reply[at : found.start()].strip():
            at = found.end()
            found = next(next_tag.finditer(reply, at))
        body, tag = reply[at : found.start()].strip(), found[0].decode()
        if tag not in (stretch.tags if choice is None else [stretch.tag(choice)]):
            return None
        if stretch.content is not Content.ANY and bool(body) == (stretch.content is Content.BLANK):
            return None
        if len(stretch.tags) > 1:
            choice = stretch.tags.index(tag)
        if stretch.section:
            spans[stretch.section] = start, found.start()
        if stretch.content is Content.ACTIONS:
            action = body.decode(errors="replace")
        ends.append(at := found.end())
    return Reading(spans, ends, choice or 0, action)


def split_reply(
    reply_format: ReplyFormat, actions: ActionGrammar | None, reply: str
) -> tuple[str, ...]:
    """Into the pieces that the grammar spells apart, or whole if it has blanks between tags."""
    encoded = reply.encode()
    if (reading := read_reply(reply_format, encoded)) is None:
        return (reply,)
    bodies = {}
    for stretch in reply_format.stretches():
        if stretch.section is not None:
            body = encoded[slice(*reading.spans[stretch.section])].decode()
            bodies[stretch.section] = [body.removeprefix(stretch.optional_opening)]
            if stretch.content is Content.ACTIONS and actions is not None:
                bodies[stretch.section] = actions.pieces(body)
    pieces = tuple(reply_format.pieces(bodies, reading.choice))
    return pieces if "".join(pieces) == reply else (reply,)
