"""A question's allowed answers, as tables of tokens that the device walks."""

import itertools
from collections.abc import Callable, Sequence
from os.path import commonprefix
from typing import Any, NamedTuple

import numpy as np
from flax import struct
from jaxtyping import Int

from vagen_jax.judge.model.questions import Option

DONE = -1


class _Edge(NamedTuple):
    """A run of tokens, and the state that it leads to."""

    tokens: tuple[int, ...]
    state: int


@struct.dataclass
class AnswerGrammar:
    """The automaton for a judge's constrained decoding.

    In each state the model picks one token. The tokens that must follow it are fed with it.
    """

    runs: Int[Any, "state choice token"]
    run_lengths: Int[Any, "state choice"]  # 0 where a state has fewer choices.
    following: Int[Any, "state choice"]
    start: int = struct.field(pytree_node=False)
    most_choices: int = struct.field(pytree_node=False)
    widest_fed_run: int = struct.field(pytree_node=False)


def compile_grammar(
    options: Sequence[Sequence[Option]], encode: Callable[[str], list[int]], indent: str
) -> AnswerGrammar:
    """Returns the automaton that accepts one option from each list in turn.

    `indent` is whitespace that the chat template leaves to the model.
    """
    states: list[list[_Edge]] = []
    depths = {DONE: 0}

    def add_state(paths: list[_Edge]) -> int:
        edges = []
        for _, group in itertools.groupby(sorted(paths), key=lambda path: path.tokens[0]):
            alike = list(group)
            if len(alike) == 1:
                edges += alike
                continue
            shared = tuple(commonprefix([path.tokens for path in alike]))
            rest = [path._replace(tokens=path.tokens[len(shared) :]) for path in alike]
            edges.append(_Edge(shared, add_state(rest)))
        depths[len(states)] = 1 + max(depths[edge.state] for edge in edges)
        states.append(edges)
        return len(states) - 1

    state = DONE
    for place, offered in reversed(list(enumerate(options))):
        lead = indent if place == 0 else ""
        state = add_state(
            [_Edge(tuple(encode(lead + text)), DONE if ends else state) for text, ends in offered]
        )

    edges = [edge for state_edges in states for edge in state_edges]
    shape = len(states), max(map(len, states))
    runs = np.zeros((*shape, max(len(edge.tokens) for edge in edges)), np.int32)
    lengths, following = np.zeros(shape, np.int32), np.full(shape, DONE, np.int32)
    for number, state_edges in enumerate(states):
        for choice, edge in enumerate(state_edges):
            runs[number, choice, : len(edge.tokens)] = edge.tokens
            lengths[number, choice], following[number, choice] = len(edge.tokens), edge.state
    widest = max((len(edge.tokens) for edge in edges if edge.state != DONE), default=0)
    return AnswerGrammar(runs, lengths, following, state, depths[state], widest)


def chosen_tokens(grammar: AnswerGrammar, choices: Sequence[int]) -> list[int]:
    """Returns the token ids that a series of choices spells."""
    tokens, state = [], grammar.start
    for choice in choices:
        tokens += grammar.runs[state, choice, : grammar.run_lengths[state, choice]].tolist()
        if (state := int(grammar.following[state, choice])) == DONE:
            break
    return tokens
