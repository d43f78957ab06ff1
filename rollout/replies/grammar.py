"""Constrained decoding: which tokens keep a reply valid and let it end within its budget."""

from collections.abc import Iterator, Sequence
from itertools import pairwise, product

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from vagen_jax.rollout.formats import ActionGrammar, Content, Segment
from vagen_jax.rollout.replies.grammar_tables import ByteNfa, CanonicalNfa
from vagen_jax.rollout.text.vocabulary import Vocabulary

_NEVER = 2**20
_FREE_TEXT = Content.TEXT, Content.ANY


class TokenGrammar:
    """An automaton over tokens that admits only valid replies. State 0 starts a reply.

    Tokens that act alike in every state share a class, so the tables hold a row for each state
    and a column for each class, however large the vocabulary is.

    Most pretrained tokenizers merge across a tag's edge, into tokens such as ">The" and ".</".
    The grammar then admits replies as that tokenizer encodes them. For any other tokenizer it
    admits a single tokenisation of each tag, which leaves the policy less to learn.

    Args:
        segments: the reply format, flattened.
        actions: what an answer may list. It may be None if no segment holds actions.
        vocabulary: the policy's tokens.
        indent: whitespace with which every reply begins.
        may_merge: false treats any tokenizer as one that does not merge.
    """

    def __init__(
        self,
        segments: Sequence[Segment],
        actions: ActionGrammar | None,
        vocabulary: Vocabulary,
        indent: str = "",
        may_merge: bool = True,
    ) -> None:
        encode = vocabulary.encode
        self.allows_merges = may_merge and any(
            encode(left + right) != encode(left) + encode(right)
            for left, right in _edges(segments, actions)
        )
        nfa = ByteNfa if self.allows_merges else CanonicalNfa
        self._class_of, self._next = nfa(vocabulary, actions).tables(segments, indent)
        self._tokens_needed = _tokens_needed(self._next, self._class_of[vocabulary.stop_id])
        self.shortest_reply = int(self._tokens_needed[0].min())

    def allowed(
        self, state: Int[Array, "..."], tokens_left: Int[Array, "..."]
    ) -> Bool[Array, "... vocab"]:
        """Returns a mask of the tokens after which a valid reply can still end in time."""
        fits = jnp.asarray(self._tokens_needed)[state] <= tokens_left[..., None]
        return fits[..., self._class_of]

    def advance(self, state: Int[Array, "..."], token: Int[Array, "..."]) -> Int[Array, "..."]:
        """Returns the state after `token`, or -1 if the format forbids it."""
        return jnp.asarray(self._next)[state, jnp.asarray(self._class_of)[token]]


def _edges(segments: Sequence[Segment], actions: ActionGrammar | None) -> Iterator[tuple[str, str]]:
    """Yields pairs of texts that meet in a typical reply, where a tokenizer might merge them."""
    for segment, following in pairwise(segments):
        for tag in segment.tags:
            yield tag, "\n"
            if segment.content in _FREE_TEXT:
                yield from product(("end.", "end)", 'end"}', "end]}"), [tag])
            if following.content in _FREE_TEXT:
                yield tag, "The"
            if actions is not None and following.content is Content.ACTIONS:
                yield from product([tag], actions.names)


def _tokens_needed(
    following: Int[np.ndarray, "state class"], stop_class: int
) -> Int[np.ndarray, "state class"]:
    """Counts the fewest tokens that end a reply from each state, if the first is of that class."""
    to_end = np.full(len(following), _NEVER)
    while True:
        needed = np.where(following >= 0, 1 + to_end[following], _NEVER)
        needed[following[:, stop_class] >= 0, stop_class] = 1
        fewest = np.minimum(to_end, needed.min(axis=1))
        if (fewest == to_end).all():
            return needed
        to_end = fewest
