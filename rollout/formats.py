"""Declares the reply formats: the tagged sections that a policy's reply must have.

A format is data. The parsers, the grammar of constrained decoding and the prompts are all derived
from it, so a new one is an entry in `FORMATS`, or a list of sections in a config.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from functools import cache, cached_property

from vagen_jax.errors import InputError, unknown_name

DESCRIPTIONS = ("observation", "prediction")
"""The sections that describe the state before a turn's moves, and after them."""
THINK_OPEN, THINK_CLOSE = "<think>", "</think>"
MAX_DIGITS = 3
"""The longest number that constrained decoding allows as an action's argument."""
META_TAGS = ("planning", "explore", "reflection", "monitor")
"""RLVMR's kinds of reasoning."""
META_TAG_USES = (
    "Think in one tag: <planning> to plan, <explore> to try something new, <reflection> after a "
    "slip, <monitor> to go on."
)


def text_after_thought(reply: str) -> str:
    """Returns what a reply says after any thought, which is nothing if that never ends."""
    return reply.rpartition(THINK_CLOSE)[2].partition(THINK_OPEN)[0]


class Notation(Enum):
    """The notation in which the prompt asks for descriptions. Its value ends a format's name."""

    NATURAL = ""
    SYMBOLIC = "_symbolic"
    STRUCTURED = "_structured"


class Content(Enum):
    """What may stand between two tags. None of these may hold a tag of the format."""

    BLANK = "only whitespace"
    ANY = "any text, or none"
    TEXT = "some text"
    ACTIONS = "a list of actions"


@dataclass(frozen=True)
class Section:
    """A pair of tags, such as `<answer>` and `</answer>`, around text or further sections."""

    tag: str
    body: Content | tuple["Section", ...] = Content.TEXT
    optional_opening: bool = False  # Some chat templates write the opening tag themselves.
    choices: tuple[str, ...] = ()  # A reply picks one of these tags, and `tag` only names them.
    role: str | None = None  # The usual section that it stands for, if its tag is another.

    @property
    def name(self) -> str:
        return self.role or self.tag


@dataclass(frozen=True)
class Segment:
    """A piece of a flattened reply format: some content, and the tag that ends it.

    `<answer>up</answer>` has three: a blank up to `<answer>`, actions up to `</answer>`, and a
    blank whose tag is empty, as the last one's always is.
    """

    content: Content
    tags: tuple[str, ...]  # If there are several, a reply's choice holds for all its segments.
    section: str | None = None  # The section whose body this is.
    optional_opening: str = ""

    def tag(self, choice: int) -> str:
        """Returns the tag that ends this segment in a reply that made this choice of tag."""
        return self.tags[choice % len(self.tags)]


@dataclass(frozen=True)
class ReplyFormat:
    """The sections of a reply, in order.

    Only whitespace may surround them, except where `Content.ANY` stands.

    >>> format_named("think_action").write({"think": "Push it.", "action": "up"})
    '<think>Push it.</think><action>up</action>'
    """

    parts: tuple[Section | Content, ...]
    notation: Notation = Notation.NATURAL

    def segments(self) -> list[Segment]:
        """Returns the format as a flat list of segments, which is how parsers read it."""
        return list(self._segments)

    @cached_property
    def _segments(self) -> tuple[Segment, ...]:
        return tuple(_flatten(self.parts, ("",)))

    @property
    def tags(self) -> set[bytes]:
        """All the tags that a reply may hold."""
        segments = self.segments()
        return {tag.encode() for s in segments for tag in (*s.tags, s.optional_opening) if tag}

    def has(self, section: str) -> bool:
        """Returns whether a reply has text in a section of this name."""
        return any(segment.section == section for segment in self.segments())

    def closing_tag(self, section: str) -> str:
        """Returns the tag that ends a section, or nothing if the format lacks it."""
        return next((each.tags[0] for each in self.segments() if each.section == section), "")

    @property
    def opens_with_thought(self) -> bool:
        """Whether a plain `<think>` comes first, for which a thinking channel can stand."""
        first = self.parts[0]
        return isinstance(first, Section) and (first.tag, first.body) == ("think", Content.TEXT)

    def after_thought(self) -> "ReplyFormat":
        """Returns the format of what is left to write once a thinking channel has closed."""
        return replace(self, parts=self.parts[self.opens_with_thought :])

    def without_free_text(self) -> "ReplyFormat":
        """Returns the same format with only whitespace allowed between its sections."""
        return replace(self, parts=tuple(part for part in self.parts if part is not Content.ANY))

    def write(self, bodies: Mapping[str, str], choice: int = 0) -> str:
        """Returns a reply with the given text in each section."""
        return "".join(self.pieces({section: [text] for section, text in bodies.items()}, choice))

    def pieces(self, bodies: Mapping[str, Sequence[str]], choice: int = 0) -> list[str]:
        """Returns a reply in pieces: those of each section's body, and each run of tags."""
        pieces = [""]
        for segment in self.segments():
            pieces[-1] += segment.optional_opening
            if segment.content is not Content.BLANK:
                pieces += [*(bodies[segment.section] if segment.section else ()), ""]
            pieces[-1] += segment.tag(choice)
        return pieces


def _flatten(parts: Sequence[Section | Content], end: tuple[str, ...]) -> Iterator[Segment]:
    """Yields the segments of `parts`, and then the gap that leads up to the tag `end`."""
    gap = Content.BLANK
    for part in parts:
        if isinstance(part, Content):
            gap = part
            continue
        names = part.choices or (part.tag,)
        opening, closing = (tuple(f"<{slash}{name}>" for name in names) for slash in ("", "/"))
        if not part.optional_opening:
            yield Segment(gap, opening)
        if isinstance(part.body, Content):
            yield Segment(part.body, closing, part.name, opening[0] * part.optional_opening)
        else:
            yield from _flatten(part.body, closing)
        gap = Content.BLANK
    yield Segment(gap, end)


_ANSWER, _ACTION = Section("answer", Content.ACTIONS), Section("action", Content.ACTIONS)
META = Section("meta_reasoning", choices=META_TAGS)
_OBSERVATION, _PREDICTION = map(Section, DESCRIPTIONS)
_REASONING, _PERCEPTION = Section("reasoning"), Section("perception", role="observation")
_USUAL = {
    each.tag: each
    for each in (_ANSWER, _ACTION, _OBSERVATION, _PERCEPTION, _PREDICTION, Section("think"))
}
_MAX_SECTIONS = 12

FORMATS = {
    "wm": ReplyFormat((_OBSERVATION, Section("think"), _ANSWER, _PREDICTION)),
    "free_wm": ReplyFormat((_OBSERVATION, Content.ANY, _ANSWER, Content.ANY, _PREDICTION)),
    "free_think": ReplyFormat((Section("think", optional_opening=True), _ANSWER)),
    "answer": ReplyFormat((Content.ANY, _ANSWER)),
    "no_think": ReplyFormat((_ANSWER,)),
    "eval_mode": ReplyFormat((Content.ANY, _ANSWER, Content.ANY)),
    "grounding": ReplyFormat((Section("think", (_OBSERVATION, _REASONING)), _ANSWER)),
    "worldmodeling": ReplyFormat((Section("think", (_REASONING, _PREDICTION)), _ANSWER)),
    "grounding_worldmodeling": ReplyFormat(
        (Section("think", (_OBSERVATION, _REASONING, _PREDICTION)), _ANSWER)
    ),
    "perception_wm": ReplyFormat((_PERCEPTION, _REASONING, _PREDICTION, _ANSWER)),
    "think_action": ReplyFormat((Section("think"), _ACTION)),
    "rlvmr": ReplyFormat((META, _ACTION)),
    "rlvmr_wm": ReplyFormat((_OBSERVATION, META, _ACTION, _PREDICTION)),
}


@cache
def format_named(name: str | None) -> ReplyFormat:
    """Returns the format that `env.prompt_format` names. With no name, any text is a reply."""
    if name is None:
        return ReplyFormat((Content.ANY,))
    notation = next(each for each in reversed(Notation) if name.endswith(each.value))
    plain = name.removesuffix(notation.value)
    if plain not in FORMATS and not plain.startswith(("<", "...")):
        raise unknown_name("prompt_format", name, (known + notation.value for known in FORMATS))
    found = FORMATS.get(plain) or _format_of_sections(plain)
    if notation.value and not any(map(found.has, DESCRIPTIONS)):
        raise InputError(f"prompt_format '{plain}' has no description to be {notation.value[1:]}")
    return replace(found, notation=notation)


def _format_of_sections(listed: str) -> ReplyFormat:
    """Reads a format such as `<plan>...<answer>`. A tag that we do not know holds a thought."""
    items = re.findall(r"<[a-z][a-z0-9_]{0,31}>|\.\.\.", listed)
    tags = [item[1:-1] for item in items if item != "..."]
    if "".join(items) != listed or "image" in tags or len(tags) > _MAX_SECTIONS:
        raise InputError(
            f"prompt_format may list up to {_MAX_SECTIONS} sections, each a word in lower case "
            "other than image, and ... for free text"
        )
    sections = {tag: _USUAL.get(tag, Section(tag, role="reasoning")) for tag in tags}
    answers = sum(each.body is Content.ACTIONS for each in sections.values())
    if answers != 1 or len(sections) < len(tags) or {"observation", "perception"} <= {*tags}:
        raise InputError(
            "prompt_format needs one answer or action section, at most one observation or "
            "perception, and no section twice"
        )
    return ReplyFormat(tuple(sections.get(item[1:-1], Content.ANY) for item in items))


@dataclass(frozen=True)
class ActionGrammar:
    """The actions that an answer may list, and how they are written."""

    names: tuple[str, ...]
    separator: str
    max_actions: int
    argument_counts: tuple[int, ...] = ()  # Of each name, if any takes numbers in brackets.
    verbatim: bool = False  # The environment parses its answers, so case and spacing may matter.

    def argument_count(self, choice: int) -> int:
        """Returns how many numbers the action with this index takes."""
        return self.argument_counts[choice] if self.argument_counts else 0

    def pieces(self, answer: str) -> list[str]:
        """Cuts an answer into the pieces that constrained decoding tokenises one by one."""
        marks = "|[-(),0-9]" * bool(self.argument_counts)
        return list(filter(None, re.split(f"({re.escape(self.separator)}{marks})", answer)))
