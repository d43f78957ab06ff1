"""Parses a reply one byte at a time. `automaton.py` turns this parser into tables for the device.

Bytes become symbols: a tag of the format, or a plain byte. Two readers then run side by side.
One checks the format. The other takes the actions from the first answer section wherever it
stands, so that a malformed reply can still act.
"""

from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from vagen_jax.rollout.formats import ActionGrammar, Content, ReplyFormat
from vagen_jax.rollout.replies.arguments import SYMBOLS, Call, Numbers

NONE = -1


class Answer(Enum):
    """How far the first answer section has been read."""

    AWAITED = auto()
    EMPTY = auto()  # Open, and no action yet.
    LISTING = auto()
    SPOILT = auto()  # Open, and an unknown action has ended the list.
    CLOSED = auto()


class MachineState(NamedTuple):
    """All that the parser remembers of the bytes so far. Few values can be reached."""

    partial_tag: bytes = b""
    segment: int = 0  # NONE once the format is broken.
    has_text: bool = False
    opened: bool = False  # The segment's optional opening tag has been seen.
    choice: int = NONE  # Which of a section's several tags the reply picked.
    answer: Answer = Answer.AWAITED
    partial_action: bytes = b""
    call: Call | None = None
    emitted: int = NONE  # The action that the last byte completed.


class ReplyMachine:
    """A finite-state parser for replies whose answer lists a game's actions.

    >>> machine = ReplyMachine(format_named("no_think"), ActionGrammar(("up", "down"), ",", 3))
    >>> machine.read(b"<answer>down, Up</answer>")
    (True, [1, 0])
    """

    def __init__(self, reply_format: ReplyFormat, actions: ActionGrammar) -> None:
        self.segments = reply_format.segments()
        self.tags = reply_format.tags
        [closing] = next(s.tags for s in self.segments if s.content is Content.ACTIONS)
        self._close_answer, self._open_answer = closing.encode(), closing.replace("/", "").encode()
        self._tag_starts = _prefixes(self.tags)
        # A name that takes arguments is whole only with them, and "()" then stands for those.
        self._counts = [actions.argument_count(n) for n in range(len(actions.names))]
        self._names = [
            name.lower().encode() + b"()" * bool(count)
            for name, count in zip(actions.names, self._counts, strict=True)
        ]
        self.most_arguments = max(self._counts)
        self._separator = actions.separator.encode()
        self._action_starts = _prefixes(
            {name + gap + self._separator for name in [*self._names, b""] for gap in (b"", b" ")}
            | {name.replace(b"()", b" (") for name in self._names}
        )

    @property
    def significant_bytes(self) -> set[int]:
        """The bytes that the parser tells apart. All the others behave alike."""
        names = b"".join(self._names) + SYMBOLS * bool(self.most_arguments)
        return set(b"".join([*self.tags, names, names.upper(), self._separator, b" \t\n\r\v\f"]))

    def read(self, reply: bytes) -> tuple[bool, list[Any]]:
        """Returns whether a reply is valid, and all its actions, as a game takes them."""
        state, places = MachineState(), np.arange(self.most_arguments)
        actions: list[Any] = []
        numbers = blank = Numbers(np.zeros_like(places), places < 0)
        for byte in reply:
            state = self.step(state, bytes([byte]))
            if state.call:
                numbers = numbers.after(state.call.part, places == state.call.place, byte)
            if state.emitted != NONE:
                whole = [state.emitted, *numbers.values.tolist()]
                actions.append(whole if self.most_arguments else state.emitted)
                numbers = blank
        return self.accepts(state), actions if state.answer is Answer.CLOSED else []

    def step(self, state: MachineState, byte: bytes) -> MachineState:
        """Returns the state after one more byte."""
        pending = state.partial_tag + byte
        state = state._replace(partial_tag=b"", emitted=NONE)
        if pending in self.tags:
            return self._read(state, pending)
        if pending in self._tag_starts and self._may_matter(state, pending):
            # Tag or text, this spoils an open argument list, so its state can be forgotten.
            return state._replace(partial_tag=pending, call=None)
        if len(pending) > 1:
            # What looked like a tag was text. Its "<" has all the effect that the rest could have.
            return self.step(self._read(state, b"<"), byte)
        return self._read(state, byte)

    def accepts(self, state: MachineState) -> bool:
        """Returns whether a reply that ends in this state is valid."""
        if state.partial_tag:
            state = self._read(state, b"<")
        return state.segment == len(self.segments) - 1

    def _may_matter(self, state: MachineState, partial_tag: bytes) -> bool:
        """Returns whether this could end as a tag that acts otherwise than text.

        To forget all other partial tags keeps the table small.
        """
        in_answer = state.answer not in (Answer.AWAITED, Answer.CLOSED)
        if state.segment != NONE and not in_answer:
            return True
        if state.answer is Answer.CLOSED:
            return False
        return (self._close_answer if in_answer else self._open_answer).startswith(partial_tag)

    def _read(self, state: MachineState, symbol: bytes) -> MachineState:
        """Passes a symbol to the answer's reader, and then checks it against the format."""
        state, answer_is_sound = self._read_answer(state, symbol)
        if state.segment == NONE:
            return state
        segment = self.segments[state.segment]
        broken = state._replace(segment=NONE, has_text=False, opened=False, choice=NONE)
        tags = segment.tags if state.choice == NONE else [segment.tag(state.choice)]
        if symbol in (endings := [tag.encode() for tag in tags]):
            if not answer_is_sound or (segment.content is Content.TEXT and not state.has_text):
                return broken
            choice = endings.index(symbol) if len(endings) > 1 else state.choice
            return broken._replace(segment=state.segment + 1, choice=choice)
        if symbol == segment.optional_opening.encode() and not (state.has_text or state.opened):
            return state._replace(opened=True)
        if symbol.isspace():
            return state
        if symbol in self.tags or segment.content is Content.BLANK:
            return broken
        return state._replace(has_text=segment.content is Content.TEXT, opened=False)

    def _read_answer(self, state: MachineState, symbol: bytes) -> tuple[MachineState, bool]:
        """Returns the next state, and false if `symbol` closed an empty or spoilt list."""
        if state.answer is Answer.AWAITED and symbol == self._open_answer:
            return state._replace(answer=Answer.EMPTY), True
        if state.answer in (Answer.AWAITED, Answer.CLOSED):
            return state, True
        if symbol == self._close_answer:
            state = self._finish_action(state, state.partial_action)
            return state._replace(answer=Answer.CLOSED), state.answer is Answer.LISTING
        if state.answer is Answer.SPOILT:
            return state, True
        return self._read_action(state, symbol), True

    def _read_action(self, state: MachineState, symbol: bytes) -> MachineState:
        spoilt = state._replace(answer=Answer.SPOILT, partial_action=b"", call=None)
        if state.call is not None:
            if symbol == b")" and state.call.may_close:
                return state._replace(partial_action=state.partial_action + b")", call=None)
            call = state.call.step(symbol)
            return state._replace(call=call) if call else spoilt
        if symbol == b"(" and (called := state.partial_action.rstrip() + b"()") in self._names:
            call = Call(self._counts[self._names.index(called)])
            return state._replace(partial_action=called[:-1], call=call)
        if symbol.isspace():
            pending = (state.partial_action.rstrip() + b" ").lstrip()
        else:
            pending = state.partial_action + symbol.lower()
        if pending.endswith(self._separator):
            return self._finish_action(state, pending.removesuffix(self._separator))
        return state._replace(partial_action=pending) if pending in self._action_starts else spoilt

    def _finish_action(self, state: MachineState, item: bytes) -> MachineState:
        state, name = state._replace(partial_action=b"", call=None), item.strip()
        if not name:
            return state
        if name in self._names:
            return state._replace(answer=Answer.LISTING, emitted=self._names.index(name))
        return state._replace(answer=Answer.SPOILT)


def _prefixes(texts: set[bytes]) -> set[bytes]:
    return {text[:end] for text in texts for end in range(len(text))}
