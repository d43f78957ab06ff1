"""The reply grammar for a tokenizer that keeps tags apart from their neighbours, as nano's does.

Fixed text has one tokenisation, the tokenizer's own, and no whitespace around it. Free text may
not hold "<", so a token that does can only begin the next tag.
"""

from collections.abc import Sequence
from string import digits

import numpy as np
from jaxtyping import Int

from vagen_jax.rollout.formats import MOST_DIGITS, ActionGrammar, Content, Stretch
from vagen_jax.rollout.text.vocabulary import Vocabulary

# Tokens of fixed text get a class each. All the others fall into these three.
_ILLEGAL, _BLANK, _WORD = range(3)


def fixed_spelling_tables(
    stretches: Sequence[Stretch], actions: ActionGrammar | None, vocabulary: Vocabulary, indent: str
) -> tuple[Int[np.ndarray, " vocab"], Int[np.ndarray, "state class"]]:
    """Returns each token's class, and the state that follows each state and class, or -1."""
    graph = _Graph(vocabulary)
    # A path for each tag that a reply may pick: its state, and the fixed text yet to spell.
    paths = [(graph.new_state(), indent)] * max(len(stretch.tags) for stretch in stretches)
    for stretch in stretches:
        paths = [(state, fixed + stretch.optional_opening) for state, fixed in paths]
        if stretch.content is not Content.BLANK:
            apart = [[path] for path in paths] if len(stretch.tags) > 1 else [paths]
            ends = [graph.content(graph.meet(own), stretch.content, actions) for own in apart]
            paths = [(ends[choice % len(ends)], "") for choice in range(len(paths))]
        paths = [(state, fixed + stretch.tag(n)) for n, (state, fixed) in enumerate(paths)]
    end = graph.new_state()
    graph.edges[graph.meet(paths)][vocabulary.stop_id] = end
    return graph.tabulate()


class _Graph:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.edges: list[dict[int, int]] = []
        self.text_edges: dict[tuple[int, int], int] = {}
        self._twins: dict[int, list[int]] = {}

    def new_state(self) -> int:
        self.edges.append({})
        return len(self.edges) - 1

    def spell(self, state: int, text: str, end: int | None = None) -> int:
        """Add the tokens of `text`, sharing any that are there already."""
        ids = self.vocabulary.encode(text)
        for count, id_ in enumerate(ids, start=1):
            if id_ not in self.edges[state]:
                self.edges[state][id_] = end if end and count == len(ids) else self.new_state()
            state = self.edges[state][id_]
        return state

    def meet(self, paths: Sequence[tuple[int, str]]) -> int:
        """Spell each path's text from its state, so that all end in one."""
        first, *others = dict.fromkeys(paths)
        end = self.spell(*first)
        for path in others:
            self.spell(*path, end=end)
        return end

    def content(self, state: int, content: Content, actions: ActionGrammar | None) -> int:
        if content is Content.ACTIONS:
            assert actions is not None
            return self.action_list(state, actions)
        return self.free_text(state, required=content is Content.TEXT)

    def free_text(self, state: int, required: bool) -> int:
        written = self.new_state() if required else state
        self.text_edges |= {(state, _BLANK): state, (state, _WORD): written}
        self.text_edges |= {(written, _BLANK): written, (written, _WORD): written}
        return written

    def action_list(self, state: int, actions: ActionGrammar) -> int:
        """Returns a state whose way out, added later, is open after every action."""
        closing = self.new_state()
        for place in range(1, actions.max_actions + 1):
            # Each name ends in a state of its own, since one name may begin another.
            named = [
                self.arguments(self.spell(state, name), actions.argument_count(choice))
                for choice, name in enumerate(actions.names)
            ]
            self._twins.setdefault(closing, []).extend(named)
            if place < actions.max_actions:
                state = self.new_state()
                for end_of_name in named:
                    self.spell(end_of_name, actions.separator, end=state)
        return closing

    def arguments(self, state: int, count: int) -> int:
        """So many whole numbers in brackets, one character to a token."""
        if count:
            state = self.spell(state, "(")
        for closing in [*"," * (count - 1), ")"][:count]:
            following, leads = self.new_state(), [state, self.spell(state, "-")]
            for _ in range(MOST_DIGITS):
                leads = [self.meet([(lead, digit) for lead in leads for digit in digits])]
                self.spell(leads[0], closing, end=following)
            state = following
        return state

    def tabulate(self) -> tuple[Int[np.ndarray, " vocab"], Int[np.ndarray, "state class"]]:
        for original, twins in self._twins.items():
            for twin in twins:
                self.edges[twin] |= self.edges[original]
        kinds = np.array([_kind(piece) for piece in self.vocabulary.token_bytes])
        fixed = sorted({id_ for edges in self.edges for id_ in edges})
        class_of = kinds.copy()
        class_of[fixed] = 3 + np.arange(len(fixed))
        kind_of_class = np.concatenate([np.arange(3), kinds[fixed]])
        table = np.full((len(self.edges), len(kind_of_class)), -1)
        for (state, kind), following in self.text_edges.items():
            table[state, kind_of_class == kind] = following
        for state, edges in enumerate(self.edges):
            table[state, class_of[list(edges)]] = list(edges.values())
        return class_of, table


def _kind(piece: bytes) -> int:
    if not piece or b"<" in piece:
        return _ILLEGAL
    return _BLANK if piece.isspace() else _WORD
