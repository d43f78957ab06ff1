"""Whatever a policy picks among the allowed tokens, the reply is valid and ends in time."""

import jax
import numpy as np
import pytest

from tests import tiny
from tests.other_tokenizers import qwen_style
from tests.references import replies
from vagen_jax.rollout.formats import FORMATS, ActionGrammar
from vagen_jax.rollout.replies.grammar import TokenGrammar
from vagen_jax.rollout.text.vocabulary import Vocabulary

NAMES = ("up", "down", "left", "right", "up_left")


def random_replies(grammar, vocabulary, budget, count=128):
    generator, state = np.random.default_rng(0), np.zeros(count, np.int32)
    written = [[] for _ in range(count)]
    allowed_at, advance = jax.jit(grammar.allowed), jax.jit(grammar.advance)
    opens_tag = np.array([b"<" in piece for piece in vocabulary.token_bytes])
    for place in range(budget):
        allowed = np.asarray(allowed_at(state, np.full(count, budget - place)))
        in_free_text = allowed.sum(axis=1, keepdims=True) > 20
        lots = generator.gumbel(size=allowed.shape) + 5 * opens_tag * in_free_text
        tokens = np.where(allowed, lots, -np.inf).argmax(axis=1)
        for episode, reply in enumerate(written):
            if vocabulary.stop_id not in reply:
                assert allowed[episode].any()
                reply.append(int(tokens[episode]))
        state = np.asarray(advance(state, tokens))
    return written


@pytest.mark.parametrize("format_name", FORMATS)
@pytest.mark.parametrize(
    "tokenizer", [lambda: tiny.model().tokenizer, qwen_style], ids=["nano", "qwen"]
)
def test_random_choices_make_valid_replies_within_any_budget(format_name, tokenizer):
    vocabulary = Vocabulary(tokenizer(), 640)
    grammar = TokenGrammar(
        FORMATS[format_name].segments(), ActionGrammar(NAMES, ",", 3), vocabulary
    )
    actions_seen = set()
    for budget in (grammar.shortest_reply, grammar.shortest_reply + 30):
        for ids in random_replies(grammar, vocabulary, budget):
            assert ids[-1] == vocabulary.stop_id
            assert not vocabulary.banned[ids].any()
            valid, actions, _ = replies.parse(vocabulary.bytes_of(ids), format_name, NAMES, ",", 99)
            assert valid
            actions_seen.add(tuple(actions))
    assert {len(actions) for actions in actions_seen} == {1, 2, 3}
    assert {action for actions in actions_seen for action in actions} == set(range(5))
