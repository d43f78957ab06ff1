"""Compiles a reply format into the transition tables of constrained decoding.

Valid replies are described as a nondeterministic finite automaton (NFA), which is then made
deterministic. `_Nfa` knows the shape of a reply. Its two subclasses differ in what one step reads:
a whole token, or a byte.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache, reduce
from itertools import accumulate
from string import ascii_letters, digits, whitespace

import numpy as np
from jaxtyping import Bool, Int

from vagen_jax.rollout.formats import MAX_DIGITS, ActionGrammar, Content, Segment
from vagen_jax.rollout.text.vocabulary import Vocabulary

Tables = tuple[Int[np.ndarray, " vocab"], Int[np.ndarray, "state class"]]
"""Each token's class, and the state that follows each state and class, or -1 if it is forbidden."""

# Besides token ids, `CanonicalNfa` has a symbol for each kind of token in free text.
_FORBIDDEN, _BLANK, _WORD = -1, -2, -3
# Besides bytes, `ByteNfa` has a symbol for the stop token.
_STOP = 256

_BLANKS = frozenset(whitespace.encode())
# A model that is kept from saying what it wants may otherwise write blanks until its budget ends.
_MAX_BLANKS = 8
_PLAIN = frozenset(range(256)) - {ord("<")}
_BEGIN_A_TAG = frozenset(f"/{ascii_letters}".encode())


class _Nfa(ABC):
    """An NFA of valid replies under construction, which starts in state 0.

    A method that takes a `state` adds what may follow that state, and returns the state after it.
    """

    _signs = "-"

    def __init__(self, vocabulary: Vocabulary, actions: ActionGrammar | None) -> None:
        self._vocabulary, self._actions = vocabulary, actions
        self._steps: list[list[tuple[Iterable[int], int]]] = [[]]
        self._skips: dict[int, list[int]] = defaultdict(list)  # These read no symbol.

    @abstractmethod
    def _literal(self, state: int, text: str) -> int: ...

    @abstractmethod
    def _free_text(self, state: int, required: bool) -> int: ...

    def _blanks(self, state: int) -> int:
        """Adds optional whitespace, of which there is none unless a subclass allows it."""
        return state

    def _cases(self, name: str) -> Iterable[str]:
        """Returns the ways in which an action's name may be written."""
        return [name]

    def _reply(self, state: int, segments: Sequence[Segment]) -> int:
        # One path for each tag that a reply may pick, since it must close the tag that it opened.
        ends = [state] * max(len(segment.tags) for segment in segments)
        for segment in segments:
            if len(segment.tags) == 1:
                ends = [self._segment(self._join(ends), segment, 0)] * len(ends)
            else:
                ends = [self._segment(end, segment, choice) for choice, end in enumerate(ends)]
        return self._join(ends)

    def _segment(self, state: int, segment: Segment, choice: int) -> int:
        if segment.optional_opening:
            opened = self._literal(self._blanks(state), segment.optional_opening)
            state = self._join([state, opened])
        if segment.content is Content.BLANK:
            state = self._blanks(state)
        elif segment.content is Content.ACTIONS:
            state = self._action_list(state)
        else:
            state = self._free_text(state, required=segment.content is Content.TEXT)
        return self._literal(state, segment.tag(choice))

    def _action_list(self, state: int) -> int:
        assert self._actions is not None
        ends = [self._action(state, self._actions)]
        while len(ends) < self._actions.max_actions:
            separated = self._literal(ends[-1], self._actions.separator)
            ends.append(self._action(separated, self._actions))
        return self._join(ends)

    def _action(self, state: int, actions: ActionGrammar) -> int:
        if actions.verbatim:
            return self._one_of(state, actions.names)
        state, ends = self._blanks(state), []
        for choice, name in enumerate(actions.names):
            named = self._one_of(state, self._cases(name))
            ends.append(self._arguments(named, actions.argument_count(choice)))
        return self._blanks(self._join(ends))

    def _arguments(self, state: int, count: int) -> int:
        """Adds `count` whole numbers, in brackets."""
        for place in range(count):
            state = self._blanks(self._literal(self._blanks(state), "," if place else "("))
            ends = [self._one_of(state, ["", *self._signs])]
            for _ in range(MAX_DIGITS):
                ends.append(self._one_of(ends[-1], digits))
            state = self._join(ends[1:])
        return self._literal(self._blanks(state), ")") if count else state

    def _one_of(self, state: int, texts: Iterable[str]) -> int:
        return self._join([self._literal(state, text) for text in texts])

    def _step(self, state: int, symbols: Iterable[int], target: int | None = None) -> int:
        """Adds a transition on any of `symbols`, by default to a new state."""
        target = self._join([]) if target is None else target
        self._steps[state].append((symbols, target))
        return target

    def _join(self, states: Iterable[int]) -> int:
        """Returns a new state, which each of `states` reaches without reading a symbol."""
        self._steps.append([])
        for state in states:
            self._skips[state].append(len(self._steps) - 1)
        return len(self._steps) - 1

    def _determinise(self) -> tuple[list[frozenset[int]], list[dict[int, int]]]:
        """Runs the subset construction, and returns each subset with its transitions by symbol."""

        @cache
        def closure(states: tuple[int, ...]) -> frozenset[int]:
            found = list(states)
            for state in found:
                found += [target for target in self._skips[state] if target not in found]
            # Subsets that differ only in states that read nothing act alike.
            return frozenset(state for state in found if self._steps[state])

        subsets = [closure((0,))]
        numbers, rows = {subsets[0]: 0}, []
        for subset in subsets:
            reached: dict[int, tuple[int, ...]] = defaultdict(tuple)
            for state in subset:
                for symbols, target in self._steps[state]:
                    for symbol in symbols:
                        reached[symbol] += (target,)
            for following in map(closure, reached.values()):
                if following not in numbers:
                    numbers[following] = len(subsets)
                    subsets.append(following)
            rows.append({symbol: numbers[closure(to)] for symbol, to in reached.items()})
        return subsets, rows


class CanonicalNfa(_Nfa):
    """The grammar for a tokenizer that keeps tags apart from their neighbours, as nano's does.

    Its symbols are tokens. Fixed text has one tokenisation, the tokenizer's own, and no whitespace
    around it. Free text may not hold "<", so a token that does can only begin the next tag.
    """

    def tables(self, segments: Sequence[Segment], indent: str) -> Tables:
        """Compiles the replies that are `indent`, then `segments`, then the stop token."""
        self._step(self._reply(0, _with_tags_joined(segments, indent)), [self._vocabulary.stop_id])
        _, rows = self._determinise()
        # Each token of fixed text is a class of its own. The others are classed by their kind.
        kinds = np.array([_kind(piece) for piece in self._vocabulary.token_bytes])
        fixed = [symbol for row in rows for symbol in row if symbol >= 0]
        symbols = kinds.copy()
        symbols[fixed] = fixed
        _, examples, class_of = np.unique(symbols, return_index=True, return_inverse=True)
        table = [[row.get(id_, row.get(kinds[id_], -1)) for id_ in examples] for row in rows]
        return class_of, np.array(table)

    def _literal(self, state: int, text: str) -> int:
        for id_ in self._vocabulary.encode(text):
            state = self._step(state, [id_])
        return state

    def _free_text(self, state: int, required: bool) -> int:
        self._step(state, [_BLANK], state)
        text = self._step(state, [_WORD], None if required else state)
        return self._step(text, [_BLANK, _WORD], text)


class ByteNfa(_Nfa):
    """The grammar for a tokenizer that merges across a tag's edge, as Qwen's does.

    Its symbols are bytes. A token is allowed wherever its bytes are, unless it would end within a
    tag's or an action's name at a place where the tokenizer never cuts.
    """

    _signs = "+-"

    def __init__(self, vocabulary: Vocabulary, actions: ActionGrammar | None) -> None:
        super().__init__(vocabulary, actions)
        self._mid_token: set[int] = set()  # The states in which no token may end.
        self._cuts = cache(self._find_cuts)

    def tables(self, segments: Sequence[Segment], indent: str) -> Tables:
        """Compiles the replies that are `indent`, then `segments`, then the stop token."""
        self._step(self._reply(self._literal(0, indent), segments), [_STOP])
        subsets, rows = self._determinise()
        by_byte = np.array([[row.get(symbol, -1) for symbol in range(_STOP + 1)] for row in rows])
        # The empty subset is the state after the stop token.
        is_boundary = np.array([not subset or not subset <= self._mid_token for subset in subsets])
        return _over_tokens(by_byte, is_boundary, self._vocabulary)

    def _literal(self, state: int, text: str) -> int:
        encoded = text.encode()
        for end, byte in enumerate(encoded, start=1):
            state = self._step(state, [byte])
            splits_a_word = end < len(encoded) and encoded[end - 1 : end + 1].isalpha()
            if splits_a_word and end not in self._cuts(text):
                self._mid_token.add(state)
        return state

    def _free_text(self, state: int, required: bool) -> int:
        # A "<" that looks like the start of a tag has to become the tag that is due.
        blank = self._join([state])
        self._step(blank, _BLANKS, blank)
        text, angle = self._step(blank, _PLAIN - _BLANKS), self._step(blank, b"<")
        self._step(text, _PLAIN, text)
        self._step(angle, _PLAIN - _BEGIN_A_TAG, text)
        for source in (text, angle):
            self._step(source, b"<", angle)
        return self._join([text, angle] if required else [text, angle, blank])

    def _blanks(self, state: int) -> int:
        ends = [state]
        for _ in range(_MAX_BLANKS):
            ends.append(self._step(ends[-1], _BLANKS))
        return self._join(ends)

    def _cases(self, name: str) -> Iterable[str]:
        return dict.fromkeys((name, name.capitalize(), name.upper()))

    def _find_cuts(self, text: str) -> set[int]:
        """Finds where the tokenizer cuts a text, in bytes. That depends on what comes before it."""
        separator = self._actions.separator if self._actions else ""
        cuts: set[int] = set()
        for lead in ("", ".", "a>", f"a{separator}", f"a {separator}", *whitespace):
            sizes = self._vocabulary.token_sizes[self._vocabulary.encode(lead + text)]
            cuts.update(accumulate(sizes.tolist(), initial=-len(lead)))
        return cuts


def _with_tags_joined(segments: Sequence[Segment], indent: str) -> list[Segment]:
    """Joins each run of fixed text into one tag, so that it is tokenised as a whole."""
    joined = [Segment(Content.BLANK, (indent,))]
    for segment in segments:
        last = joined.pop()
        if segment.content is Content.BLANK:
            choices = range(max(len(last.tags), len(segment.tags)))
            joined.append(replace(last, tags=tuple(last.tag(n) + segment.tag(n) for n in choices)))
        else:
            opened = tuple(tag + segment.optional_opening for tag in last.tags)
            joined += [replace(last, tags=opened), replace(segment, optional_opening="")]
    return joined


def _kind(piece: bytes) -> int:
    if not piece or b"<" in piece:
        return _FORBIDDEN
    return _BLANK if piece.isspace() else _WORD


def _over_tokens(
    by_byte: Int[np.ndarray, "state 257"],
    is_boundary: Bool[np.ndarray, " state"],
    vocabulary: Vocabulary,
) -> Tables:
    """Turns a table over bytes into one over tokens, between the states where a token may end.

    Tokens are classed by their effect: the state to which they take each state. Few effects are
    distinct, so each is extended by each kind of byte only once. That is far quicker than to walk
    every token from every state. An effect is kept as an array's bytes, which can be hashed.
    """
    columns, kind_of = np.unique(by_byte, axis=1, return_inverse=True)
    columns = np.pad(columns, ((0, 1), (0, 0)), constant_values=-1)  # So that -1 leads to itself.
    kinds = bytes(kind_of.ravel().tolist())
    byte_kinds = kinds[:_STOP]
    words = [piece.translate(byte_kinds) for piece in vocabulary.token_bytes]
    words[vocabulary.stop_id] = kinds[_STOP:]
    interned: dict[bytes, bytes] = {}  # Equal effects then compare at once, by identity.

    @cache
    def extend(effect: bytes, kind: int) -> bytes:
        longer = columns[np.frombuffer(effect, int), kind].tobytes()
        return interned.setdefault(longer, longer)

    start = np.flatnonzero(is_boundary)
    unmoved, forbidden = start.tobytes(), np.full_like(start, -1).tobytes()
    # A control token has no bytes, and is allowed nowhere.
    effects = [reduce(extend, word, unmoved) if word else forbidden for word in words]
    numbers = {effect: number for number, effect in enumerate(dict.fromkeys(effects))}

    renumbered = np.append(np.where(is_boundary, np.cumsum(is_boundary) - 1, -1), -1)
    distinct = [renumbered[np.frombuffer(effect, int)] for effect in numbers]
    table, class_of = np.unique(distinct, axis=0, return_inverse=True)
    return class_of.ravel()[[numbers[effect] for effect in effects]], table.T
