"""Reply formats, declared as data."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from functools import cache

from vagen_jax.errors import InputError, unknown_name

DESCRIPTIONS = ("observation", "prediction")
"""The sections that describe the state before a turn's moves, and after them."""
THINK_OPEN, THINK_CLOSE = "<think>", "</think>"
MOST_DIGITS = 3
"""The longest number that constrained decoding allows as an action's argument."""
META_TAGS = ("planning", "explore", "reflection", "monitor")
"""RLVMR's kinds of reasoning."""
META_TAG_USES = (
    "Think in one tag: <planning> to plan, <explore> to try something new, <reflection> after a "
    "slip, <monitor> to go on."
)


class Notation(Enum):
    """How descriptions are asked for. The value ends a format's name."""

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
    tag: str
    body: Content | tuple["Section", ...] = Content.TEXT
    optional_opening: bool = False  # Some chat templates write the opening tag themselves.
    choices: tuple[str, ...] = ()  # A reply picks one of these tags, and `tag` only names them.


@dataclass(frozen=True)
class Stretch:
    """Content, and the tag that ends it. The reply's last stretch has no tag."""

    content: Content
    tags: tuple[str, ...]  # Of several, a reply keeps to the one in the place that it first picks.
    section: str | None = None
    optional_opening: str = ""

    def tag(self, choice: int) -> str:
        return self.tags[choice % len(self.tags)]


@dataclass(frozen=True)
class ReplyFormat:
    """Sections in order. Only whitespace may surround them, except where `Content.ANY` stands."""

    parts: tuple[Section | Content, ...]
    notation: Notation = Notation.NATURAL

    def stretches(self) -> list[Stretch]:
        stretches: list[Stretch] = []
        gap = Content.BLANK
        for part in self.parts:
            if isinstance(part, Content):
                gap = part
            else:
                stretches += _flatten(part, gap)
                gap = Content.BLANK
        return [*stretches, Stretch(gap, ("",))]

    def has(self, section: str) -> bool:
        return any(stretch.section == section for stretch in self.stretches())

    @property
    def opens_with_thought(self) -> bool:
        """A model's thinking channel can stand for such a section."""
        first = self.parts[0]
        return isinstance(first, Section) and (first.tag, first.body) == ("think", Content.TEXT)

    def after_thought(self) -> "ReplyFormat":
        """What is left to write once a thinking channel has closed."""
        return replace(self, parts=self.parts[self.opens_with_thought :])

    def without_free_text(self) -> "ReplyFormat":
        return replace(self, parts=tuple(part for part in self.parts if part is not Content.ANY))

    def write(self, bodies: Mapping[str, str], choice: int = 0) -> str:
        """A reply with the given text in each section."""
        return "".join(self.pieces({section: [text] for section, text in bodies.items()}, choice))

    def pieces(self, bodies: Mapping[str, Sequence[str]], choice: int = 0) -> list[str]:
        """The same from pieces of text, with each run of tags as one more piece."""
        pieces = [""]
        for stretch in self.stretches():
            pieces[-1] += stretch.optional_opening
            if stretch.content is not Content.BLANK:
                pieces += [*(bodies[stretch.section] if stretch.section else ()), ""]
            pieces[-1] += stretch.tag(choice)
        return pieces


def _flatten(section: Section, gap: Content) -> Iterator[Stretch]:
    names = section.choices or (section.tag,)
    opening, closing = (tuple(f"<{slash}{name}>" for name in names) for slash in ("", "/"))
    if not section.optional_opening:
        yield Stretch(gap, opening)
    if isinstance(section.body, Content):
        yield Stretch(section.body, closing, section.tag, opening[0] * section.optional_opening)
    else:
        for inner in section.body:
            yield from _flatten(inner, Content.BLANK)
        yield Stretch(Content.BLANK, closing)


_ANSWER, _ACTION = Section("answer", Content.ACTIONS), Section("action", Content.ACTIONS)
META = Section("meta_reasoning", choices=META_TAGS)
_OBSERVATION, _PREDICTION = map(Section, DESCRIPTIONS)
_REASONING = Section("reasoning")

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
    "think_action": ReplyFormat((Section("think"), _ACTION)),
    "rlvmr": ReplyFormat((META, _ACTION)),
    "rlvmr_wm": ReplyFormat((_OBSERVATION, META, _ACTION, _PREDICTION)),
}


@cache
def format_named(name: str | None) -> ReplyFormat:
    """With no name, any text is a reply."""
    if name is None:
        return ReplyFormat((Content.ANY,))
    notation = next(each for each in reversed(Notation) if name.endswith(each.value))
    plain = name.removesuffix(notation.value)
    if plain not in FORMATS:
        raise unknown_name("prompt_format", name, (known + notation.value for known in FORMATS))
    if notation.value and not any(map(FORMATS[plain].has, DESCRIPTIONS)):
        raise InputError(f"prompt_format '{plain}' has no description to be {notation.value[1:]}")
    return replace(FORMATS[plain], notation=notation)


@dataclass(frozen=True)
class ActionGrammar:
    names: tuple[str, ...]
    separator: str
    max_actions: int
    argument_counts: tuple[int, ...] = ()  # Of each name, if any takes numbers in brackets.
    verbatim: bool = False  # The environment parses its answers, so case and spacing may matter.

    def argument_count(self, choice: int) -> int:
        return self.argument_counts[choice] if self.argument_counts else 0

    def pieces(self, answer: str) -> list[str]:
        """Cut where constrained decoding cuts it."""
        marks = "|[-(),0-9]" * bool(self.argument_counts)
        return list(filter(None, re.split(f"({re.escape(self.separator)}{marks})", answer)))
