"""Constrained decoding with Qwen's real vocabulary, whose tokens reach across a tag's edge."""

import random
from functools import cache

import jax
import numpy as np
import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

from tests import real_qwen, tiny
from tests.references import replies
from vagen_jax.rollout.formats import FORMATS, ActionGrammar, Content
from vagen_jax.rollout.replies.grammar import TokenGrammar
from vagen_jax.rollout.text.vocabulary import Vocabulary

GRID = ActionGrammar(("up", "down", "left", "right"), ",", 3)
ROOM = ActionGrammar(("move_forward", "move_left", "turn_left", "look_up"), "|", 5)
SKILLS = ActionGrammar(("pick", "place", "push"), "|", 2, (3, 3, 6))
QUICK = [("free_wm", GRID), ("free_think", ROOM), ("rlvmr", GRID), ("grounding", SKILLS)]
CASES = [
    pytest.param(*case, id=f"{case[0]}-{case[1].names[0]}", marks=[pytest.mark.full] * is_slow)
    for is_slow, cases in enumerate([QUICK, [(name, GRID) for name in FORMATS]])
    for case in cases
    if not (is_slow and case in QUICK)
]
WORDS = [
    *("The", "box", " is", " left", "answer", "think", ".", ")", "!", '"}', "]]", "...", ":", "/"),
    *(" ", "\n", "\n\n", "\t", "12", "(-3,", " < ", "<=", ">", "->", "√", "箱子", "🙂", "'s", "_#"),
]
BLANKS = ["", "", "", " ", "\n", "\n\n", " \n  ", "\t", "\r\n"]


@cache
def vocabulary():
    return Vocabulary(real_qwen.tokenizer(), real_qwen.OUTPUT_ROWS)


@cache
def grammar(name, actions):
    return TokenGrammar(FORMATS[name].segments(), actions, vocabulary())


def admits(grammar, ids, budget=None):
    state, budget = np.int32(0), budget or len(ids)
    for place, id_ in enumerate(ids):
        if not np.asarray(grammar.allowed(state, np.array(budget - place)))[id_]:
            return False
        state = grammar.advance(state, id_)
    return True


def encoded(text):
    return [*real_qwen.tokenizer().encode(text), vocabulary().stop_id]


def parse(reply, name, actions):
    counts = actions.argument_counts
    return replies.parse(reply, name, actions.names, actions.separator, 99, counts)


def random_reply(name, actions, rng):
    def padded(text):
        return rng.choice(BLANKS) + text + rng.choice(BLANKS)

    def action():
        choice = rng.randrange(len(actions.names))
        written = rng.choice([str, str, str.capitalize, str.upper])(actions.names[choice])
        numbers = [
            padded(str(rng.randint(-999, 999))) for _ in range(actions.argument_count(choice))
        ]
        return padded(written + f"({','.join(numbers)})" * bool(numbers))

    reply, choice = "", rng.randrange(4)
    for segment in FORMATS[name].segments():
        text = "".join(rng.choices(WORDS, k=rng.randrange(5)))
        moves = (action() for _ in range(rng.randint(1, actions.max_actions)))
        reply += segment.optional_opening * rng.randrange(2)
        reply += {
            Content.BLANK: rng.choice(BLANKS),
            Content.ANY: text,
            Content.TEXT: rng.choice([text + "it.", "It" + text]),
            Content.ACTIONS: actions.separator.join(moves),
        }[segment.content] + segment.tag(choice)
    return reply


@pytest.mark.parametrize(("name", "actions"), CASES)
def test_the_tokenizers_own_encoding_of_a_valid_reply_is_allowed(name, actions):
    rng, own = random.Random(0), grammar(name, actions)
    texts = [random_reply(name, actions, rng) for _ in range(64)]
    assert all(parse(text.encode(), name, actions)[0] for text in texts)
    rows = list(map(encoded, texts))
    lengths, padded = np.array(list(map(len, rows))), np.zeros((160, len(rows)), np.int32)
    for number, ids in enumerate(rows):
        padded[: len(ids), number] = ids

    def step(carry, tokens):
        state, left = carry  # The budget is just enough.
        is_allowed = own.allowed(state, left)[np.arange(len(rows)), tokens]
        return (own.advance(state, tokens), left - 1), is_allowed | (left <= 0)

    _, fine = jax.lax.scan(step, (np.zeros(len(rows), np.int32), lengths), padded)
    assert [text for text, own in zip(texts, fine.T, strict=True) if not own.all()] == []


@pytest.mark.parametrize(("name", "actions"), CASES)
def test_whatever_is_allowed_is_valid_and_ends_within_the_budget(name, actions):
    own, generator, stop = grammar(name, actions), np.random.default_rng(0), vocabulary().stop_id
    allowed_at, advance = jax.jit(own.allowed), jax.jit(own.advance)
    for spare in (0, 1, 3, 10, 10, 25, 25, 25):
        ids, state, budget = [], np.int32(0), own.shortest_reply + spare
        while stop not in ids:
            allowed = np.asarray(allowed_at(state, np.int32(budget - len(ids))))
            risky = allowed & near_a_tag()
            pool = risky if risky.any() and generator.random() < 0.7 else allowed
            ids.append(int(generator.choice(np.flatnonzero(pool))))
            state = advance(state, np.int32(ids[-1]))
        assert len(ids) <= budget
        assert not vocabulary().banned[ids].any()
        valid, moves, _ = parse(vocabulary().bytes_of(ids), name, actions)
        assert valid, vocabulary().text_of(ids)
        assert len(moves) <= actions.max_actions


@cache
def near_a_tag():
    return np.array([b"<" in piece or b">" in piece for piece in vocabulary().token_bytes])


def test_tokens_across_an_edge_are_allowed_and_unnatural_cuts_are_not():
    own, tokenizer = grammar("think_action", GRID), real_qwen.tokenizer()
    ids = encoded("<think>The box is near.</think><action>right</action>\n")
    assert {">The", ".</", "><", ">\n"} <= {tokenizer.decode(id_) for id_ in ids}
    assert admits(own, ids)
    start = tokenizer.encode("<think>Go.</think><action>")
    for pieces, is_allowed in [(["right"], True), (["ri", "ght"], False)]:
        move = tokenizer.convert_tokens_to_ids(pieces)
        assert admits(own, [*start, *move, *encoded("</action>")]) == is_allowed


@pytest.mark.parametrize(
    "reply",
    [
        "<think> \n</think><action>up</action>",
        "<think>a</think>so<action>up</action>",
        "<think>a <action>up</action></think><action>up</action>",
        "<think>a</think><action></action>",
        "<think>a</think>" + "\n" * 9 + "<action>up</action>",
        "<think>a</think><action>upward</action>",
        "<think>a</think><action>up,up,up,up</action>",
        "<think>a</think><action>up</action>.",
        "<think>a<tool_call></think><action>up</action>",
    ],
)
def test_a_faulty_reply_is_not_allowed(reply):
    assert not admits(grammar("think_action", GRID), encoded(reply), budget=99)


def test_answers_that_an_environment_parses_itself_are_spelt_as_it_lists_them():
    own = grammar("no_think", ActionGrammar(("yes", "no"), ",", 1, verbatim=True))
    answers = {"yes": True, "Yes": False, " yes": False, "no": True, "no ": False}
    assert {a: admits(own, encoded(f"<answer>{a}</answer>")) for a in answers} == answers


def test_the_tables_do_not_grow_with_the_vocabulary():
    own = grammar("grounding_worldmodeling", SKILLS)
    program = jax.make_jaxpr(own.allowed)(np.zeros(4, np.int32), np.ones(4, np.int32))
    tables = [each for each in program.consts if each.size != real_qwen.OUTPUT_ROWS]
    assert 0 < sum(table.size for table in tables) < 100_000


def test_a_tokenizer_that_never_merges_across_an_edge_keeps_one_tokenisation():
    nano = tiny.model().tokenizer
    backend = Tokenizer(models.BPE())  # It splits as SmolVLM's does.
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(special_tokens=[nano.eos_token], initial_alphabet=alphabet)
    backend.train_from_iterator(["<answer>up,down,left,right</answer>\n Done.</answer>"], trainer)
    other = PreTrainedTokenizerFast(tokenizer_object=backend, eos_token=nano.eos_token)
    other.chat_template = nano.chat_template
    for tokenizer, names in [(nano, FORMATS), (other, ["no_think"])]:
        words = Vocabulary(tokenizer, 640)
        for name in set(names) - {"answer", "eval_mode"}:
            own = TokenGrammar(FORMATS[name].segments(), GRID, words)
            first = np.asarray(own.allowed(np.int32(0), np.array(99)))
            assert first.sum() == 1, name
