"""Parses replies on the device, by walking a table over the bytes of their tokens."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from vagen_jax.rollout.formats import DESCRIPTIONS, ActionGrammar, ReplyFormat
from vagen_jax.rollout.replies.arguments import Numbers, Part
from vagen_jax.rollout.replies.reply_machine import NONE, Answer, MachineState, ReplyMachine


class Parsed(NamedTuple):
    """What the device's parser finds in a reply."""

    valid: Bool[Array, "..."]
    actions: Int[Array, "... action_or_word"]  # As a game takes them; -1 after the last.
    spans: Int[Array, "... description 2"]  # Byte ranges; empty if absent or not valid.
    choice: Int[Array, "..."]  # Among a section's several tags; 0 if the format has none.
    segment_ends: Int[Array, "... segment"]  # In bytes, each with its tag. Only if valid.


class _Progress(NamedTuple):
    """The carry of the loop over a reply's bytes."""

    token: Int[Array, ""]
    byte: Int[Array, ""]  # Within that token.
    consumed: Int[Array, ""]
    state: Int[Array, ""]
    actions: Int[Array, "action word"]
    numbers: Numbers
    segment_ends: Int[Array, " segment"]  # Bytes consumed up to the end of each segment's tag.


class ReplyAutomaton:
    """`ReplyMachine` as a transition table, which parses token ids inside a compiled program.

    Args:
        reply_format: the format that a valid reply follows.
        actions: what its answer may list.
        token_bytes: the bytes of each token of the vocabulary.
        thought_end: the token that closes a thinking channel, if there is one. The format then
            holds after that token, and all before it counts as one more segment.
    """

    def __init__(
        self,
        reply_format: ReplyFormat,
        actions: ActionGrammar,
        token_bytes: Sequence[bytes],
        thought_end: int | None = None,
    ) -> None:
        machine, self._thought_end = ReplyMachine(reply_format, actions), thought_end
        states, self._next = _explore(machine)
        self._accepts = np.array([machine.accepts(state) for state in states])
        self._answered = np.array([state.answer is Answer.CLOSED for state in states])
        self._emits = np.array([state.emitted for state in states])
        self._segment = np.array([state.segment for state in states])
        self._choice = np.array([max(state.choice, 0) for state in states])
        self._part = np.array([state.call.part if state.call else Part.BEFORE for state in states])
        self._argument = np.array([state.call.place if state.call else NONE for state in states])
        self._segments, self._most_arguments = machine.segments, machine.most_arguments
        self._max_actions = actions.max_actions
        self._bytes = np.frombuffer(b"".join(token_bytes), np.uint8)
        self._token_sizes = np.array([len(piece) for piece in token_bytes])
        self._token_starts = np.cumsum(self._token_sizes) - self._token_sizes

    def parse(self, ids: Int[Array, " token"], length: Int[Array, ""]) -> Parsed:
        """Parses the first `length` tokens of one reply. Use `jax.vmap` for a batch."""
        starts, sizes = jnp.asarray(self._token_starts)[ids], jnp.asarray(self._token_sizes)[ids]
        places = jnp.arange(self._most_arguments)

        def advance(at: _Progress) -> _Progress:
            has_byte = at.byte < sizes[at.token]
            byte = jnp.asarray(self._bytes)[starts[at.token] + at.byte]
            state = jnp.where(has_byte, jnp.asarray(self._next)[at.state, byte], at.state)
            emitted = jnp.where(has_byte, jnp.asarray(self._emits)[state], NONE)
            part = has_byte * jnp.asarray(self._part)[state]
            is_current = jnp.asarray(self._argument)[state] == places
            numbers = at.numbers.after(part, is_current, byte.astype(jnp.int32))
            first_free = jnp.arange(self._max_actions) == (at.actions[:, 0] != NONE).sum()
            is_written = first_free[:, None] & (emitted != NONE)
            was_in = jnp.arange(len(self._segments)) == jnp.asarray(self._segment)[at.state]
            token_done = at.byte + 1 >= sizes[at.token]
            return _Progress(
                token=at.token + token_done,
                byte=jnp.where(token_done, 0, at.byte + 1),
                consumed=at.consumed + has_byte,
                state=state,
                actions=jnp.where(is_written, jnp.append(emitted, numbers.values), at.actions),
                numbers=numbers.cleared_if(emitted != NONE),
                segment_ends=jnp.where(was_in, at.consumed + has_byte, at.segment_ends),
            )

        zero = first = jnp.int32(0)
        if self._thought_end is not None:
            first = jnp.minimum(jnp.append(ids == self._thought_end, True).argmax() + 1, length)
        skipped = sizes.sum(where=jnp.arange(len(ids)) < first)
        no_actions = jnp.full((self._max_actions, 1 + len(places)), NONE, jnp.int32)
        no_ends = jnp.zeros(len(self._segments), int)
        start = _Progress(
            first, zero, skipped, zero, no_actions, Numbers(0 * places, places < 0), no_ends
        )
        end = jax.lax.while_loop(lambda at: at.token < length, advance, start)
        valid = jnp.asarray(self._accepts)[end.state]
        actions = end.actions if len(places) else end.actions[:, 0]
        thought = [] if self._thought_end is None else [skipped]
        return Parsed(
            valid=valid,
            actions=jnp.where(jnp.asarray(self._answered)[end.state], actions, NONE),
            spans=valid * jnp.stack([self._span(name, end.segment_ends) for name in DESCRIPTIONS]),
            choice=jnp.asarray(self._choice)[end.state],
            segment_ends=jnp.hstack([*thought, end.segment_ends]),
        )

    def _span(self, section: str, ends: Int[Array, " segment"]) -> Int[Array, "2"]:
        """Returns the byte range of a section's body, which is empty if the format lacks it."""
        for index, segment in enumerate(self._segments):
            if segment.section == section:
                return jnp.stack([ends[index - 1], ends[index] - len(segment.tag(0))])
        return jnp.zeros(2, int)


def _explore(machine: ReplyMachine) -> tuple[list[MachineState], Int[np.ndarray, "state 256"]]:
    """Numbers every reachable state, the start as 0, and tabulates the transitions."""
    significant = sorted(machine.significant_bytes)
    ordinary = 0xFF  # Never part of UTF-8, so never significant.
    states = [MachineState()]
    numbers = {states[0]: 0}
    rows = []
    for state in states:
        row = np.empty(256, np.int32)
        for byte in (ordinary, *significant):
            following = machine.step(state, bytes([byte]))
            if following not in numbers:
                numbers[following] = len(states)
                states.append(following)
            row[slice(None) if byte == ordinary else byte] = numbers[following]
        rows.append(row)
    return states, np.stack(rows)
