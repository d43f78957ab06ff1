"""The reply grammar for a tokenizer that merges across a tag's edge, as Qwen's does.

Valid replies are first described byte by byte. A token is then allowed wherever its bytes are,
unless it would end within a tag's or an action's name at a place where the tokenizer never cuts.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate
from string import ascii_letters, digits, whitespace

import numpy as np
from jaxtyping import Bool, Int

from vagen_jax.rollout.formats import MOST_DIGITS, ActionGrammar, Content, Stretch
from vagen_jax.rollout.text.vocabulary import Vocabulary

_BLANKS = frozenset(whitespace.encode())
# A model that is kept from saying what it wants may otherwise write blanks until its budget ends.
_MOST_BLANKS = 8
_PLAIN = frozenset(range(256)) - {ord("<")}
_BEGIN_A_TAG = frozenset(f"/{ascii_letters}".encode())


def merged_spelling_tables(
    stretches: Sequence[Stretch], actions: ActionGrammar | None, vocabulary: Vocabulary, indent: str
) -> tuple[Int[np.ndarray, " vocab"], Int[np.ndarray, "state class"]]:
    """Returns each token's class, and the state that follows each state and class, or -1."""
    pattern = _Pattern(vocabulary, actions)
    # One path for each tag that a reply may pick, since it must close the tag that it opened.
    ends = [pattern.literal(0, indent)] * max(len(stretch.tags) for stretch in stretches)
    for stretch in stretches:
        if len(stretch.tags) == 1:
            ends = [pattern.stretch(pattern.join(ends), stretch, 0)] * len(ends)
        else:
            ends = [pattern.stretch(end, stretch, choice) for choice, end in enumerate(ends)]
    by_byte, may_rest, may_stop = pattern.tabulate(pattern.join(ends))

    class_of, by_token = _over_tokens(by_byte, may_rest, vocabulary.token_bytes)
    class_of[vocabulary.stop_id], finished = by_token.shape[1], len(by_token)
    by_token = np.column_stack([by_token, np.where(may_stop[may_rest], finished, -1)])
    return class_of, np.pad(by_token, ((0, 1), (0, 0)), constant_values=-1)


class _Pattern:
    """A nondeterministic automaton over bytes, which starts in state 0.

    Each method adds something that may follow a state, and returns the state after it.
    """

    def __init__(self, vocabulary: Vocabulary, actions: ActionGrammar | None) -> None:
        self._vocabulary, self._actions = vocabulary, actions
        self._steps: list[list[tuple[frozenset[int], int]]] = [[]]
        self._skips: dict[int, list[int]] = defaultdict(list)  # These consume no byte.
        self._within_a_token: set[int] = set()
        self._cuts: dict[str, set[int]] = {}

    def stretch(self, state: int, stretch: Stretch, choice: int) -> int:
        if stretch.optional_opening:
            state = self.join([state, self.literal(self._blanks(state), stretch.optional_opening)])
        if stretch.content is Content.BLANK:
            state = self._blanks(state)
        elif stretch.content is Content.ACTIONS:
            state = self._action_list(state)
        else:
            state = self._free_text(state, required=stretch.content is Content.TEXT)
        return self.literal(state, stretch.tag(choice))

    def literal(self, state: int, text: str) -> int:
        spelt, cuts = text.encode(), self._cuts_in(text)
        for end, byte in enumerate(spelt, start=1):
            state = self._step(state, [byte])
            if end < len(spelt) and spelt[end - 1 : end + 1].isalpha() and end not in cuts:
                self._within_a_token.add(state)
        return state

    def join(self, states: Iterable[int]) -> int:
        self._steps.append([])
        for state in states:
            self._skips[state].append(len(self._steps) - 1)
        return len(self._steps) - 1

    def tabulate(
        self, end: int
    ) -> tuple[
        Int[np.ndarray, "state 256"], Bool[np.ndarray, " state"], Bool[np.ndarray, " state"]
    ]:
        """Makes it deterministic, and says in which states a token, and the reply, may end."""
        subsets = [self._with_skips([0])]
        numbers, rows = {subsets[0]: 0}, []
        for subset in subsets:
            reached: dict[int, tuple[int, ...]] = defaultdict(tuple)
            for state in subset:
                for allowed, target in self._steps[state]:
                    for byte in allowed:
                        reached[byte] += (target,)
            rows.append(np.full(256, -1))
            for byte, targets in reached.items():
                if (following := self._with_skips(targets)) not in numbers:
                    numbers[following] = len(subsets)
                    subsets.append(following)
                rows[-1][byte] = numbers[following]
        may_rest = np.array([not subset <= self._within_a_token for subset in subsets])
        return np.stack(rows), may_rest, np.array([end in subset for subset in subsets])

    def _step(self, state: int, allowed: Iterable[int], target: int | None = None) -> int:
        target = self.join([]) if target is None else target
        self._steps[state].append((frozenset(allowed), target))
        return target

    def _blanks(self, state: int) -> int:
        ends = [state]
        for _ in range(_MOST_BLANKS):
            ends.append(self._step(ends[-1], _BLANKS))
        return self.join(ends)

    def _free_text(self, state: int, required: bool) -> int:
        """A "<" that looks like the start of a tag has to become the tag that is due."""
        blank = self.join([state])
        self._step(blank, _BLANKS, blank)
        text, angle = self._step(blank, _PLAIN - _BLANKS), self._step(blank, b"<")
        self._step(text, _PLAIN, text)
        self._step(angle, _PLAIN - _BEGIN_A_TAG, text)
        for source in (text, angle):
            self._step(source, b"<", angle)
        return self.join([text, angle] if required else [text, angle, blank])

    def _action_list(self, state: int) -> int:
        assert self._actions is not None
        ends = [self._action(state, self._actions)]
        while len(ends) < self._actions.max_actions:
            separated = self.literal(ends[-1], self._actions.separator)
            ends.append(self._action(separated, self._actions))
        return self.join(ends)

    def _action(self, state: int, actions: ActionGrammar) -> int:
        if actions.verbatim:
            return self.join([self.literal(state, name) for name in actions.names])
        state, ends = self._blanks(state), []
        for choice, name in enumerate(actions.names):
            cases = dict.fromkeys((name, name.capitalize(), name.upper()))
            named = self.join([self.literal(state, written) for written in cases])
            ends.append(self._arguments(named, actions.argument_count(choice)))
        return self._blanks(self.join(ends))

    def _arguments(self, state: int, count: int) -> int:
        """Adds so many whole numbers, in brackets."""
        for place in range(count):
            state = self._blanks(self.literal(self._blanks(state), "," if place else "("))
            ends = [self.join([state, self._step(state, b"+-")])]
            for _ in range(MOST_DIGITS):
                ends.append(self._step(ends[-1], digits.encode()))
            state = self.join(ends[1:])
        return self.literal(self._blanks(state), ")") if count else state

    def _cuts_in(self, text: str) -> set[int]:
        """Finds where the tokenizer cuts a text, in bytes. That depends on what comes before it."""
        if text not in self._cuts:
            separator = self._actions.separator if self._actions else ""
            vocabulary, self._cuts[text] = self._vocabulary, set()
            for lead in ("", ".", "a>", f"a{separator}", f"a {separator}", *whitespace):
                sizes = vocabulary.token_sizes[vocabulary.encode(lead + text)].tolist()
                self._cuts[text].update(accumulate(sizes, initial=-len(lead)))
        return self._cuts[text]

    def _with_skips(self, states: Iterable[int]) -> frozenset[int]:
        found = list(states)
        for state in found:
            found += [target for target in self._skips[state] if target not in found]
        return frozenset(found)


def _over_tokens(
    by_byte: Int[np.ndarray, "state 256"],
    may_rest: Bool[np.ndarray, " state"],
    token_bytes: Sequence[bytes],
) -> tuple[Int[np.ndarray, " vocab"], Int[np.ndarray, "resting_state class"]]:
    """Groups the tokens by their effect: the state to which they take each state.

    Few effects are distinct, so each is extended by each kind of byte only once. That is far
    quicker than to walk every token from every state.
    """
    columns, kind_of = np.unique(by_byte, axis=1, return_inverse=True)
    columns = np.pad(columns, ((0, 1), (0, 0)), constant_values=-1)  # So that -1 leads to itself.
    kinds, start = bytes(kind_of.ravel().tolist()), np.flatnonzero(may_rest)
    effects = [start, np.full_like(start, -1)]
    numbers = {effect.tobytes(): number for number, effect in enumerate(effects)}
    extended: list[dict[int, int]] = [{}, {}]
    effect_of = []
    for piece in token_bytes:
        number = 0 if piece else 1  # A control token has no bytes, and is allowed nowhere.
        for kind in piece.translate(kinds):
            if kind not in extended[number]:
                effect = columns[effects[number], kind]
                extended[number][kind] = numbers.setdefault(effect.tobytes(), len(effects))
                if len(numbers) > len(effects):
                    effects.append(effect)
                    extended.append({})
            number = extended[number][kind]
        effect_of.append(number)

    used, places = np.unique(effect_of, return_inverse=True)
    renumbered = np.append(np.where(may_rest, np.cumsum(may_rest) - 1, -1), -1)
    table, class_of = np.unique(renumbered[np.stack(effects)[used]], axis=0, return_inverse=True)
    return class_of.ravel()[places], table.T
