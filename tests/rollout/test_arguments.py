"""Actions with arguments: both parsers against regular expressions, and the grammar."""

import random

import jax
import numpy as np
import pytest

from tests import tiny
from tests.other_tokenizers import qwen_style
from tests.references import replies
from tests.rollout.test_automaton import cut_up
from tests.rollout.test_grammar import random_replies
from vagen_jax.rollout.formats import FORMATS, ActionGrammar
from vagen_jax.rollout.replies.automaton import ReplyAutomaton
from vagen_jax.rollout.replies.grammar import TokenGrammar
from vagen_jax.rollout.replies.reply_machine import ReplyMachine
from vagen_jax.rollout.text.vocabulary import Vocabulary

NAMES, COUNTS = ("pick", "place", "push"), (3, 3, 6)
GOOD = ["0", "7", "-45", "+120", " 20 ", "007", "2.5", "-2.5", "2.49", "3.", ".5", "-.4", "9" * 40]
BAD = ["", "x", "nan", "inf", "1e3", "- 1", "--1", "1 2", ".", "1.2.3", "20mm", "(1)", "٣", "<"]


def generate(chance, reply_format, separator):
    def call():
        choice = chance.randrange(3)
        count = COUNTS[choice] + chance.choice([0] * 18 + [-1, 1])
        numbers = [chance.choice(BAD if chance.random() < 0.03 else GOOD) for _ in range(count)]
        name = chance.choice([NAMES[choice]] * 12 + [f" {NAMES[choice].upper()}\n", "lift", ""])
        ends = chance.choice([("(", ")")] * 20 + [("(", ") "), ("(", ""), ("", ")"), ("(", "))")])
        return name + ",".join(numbers).join(ends)

    answer = separator.join(call() for _ in range(chance.choice([0, 1, 1, 2, 2, 3])))
    bodies = dict.fromkeys(("observation", "think", "prediction"), "pick(1,2,3) at 4")
    return reply_format.write(bodies | {"answer": answer}, 0).encode()


def on_device(format_name, separator, tokenised):
    vocabulary = {piece: id_ for id_, piece in enumerate(sorted({p for t in tokenised for p in t}))}
    actions = ActionGrammar(NAMES, separator, 2, COUNTS)
    automaton = ReplyAutomaton(FORMATS[format_name], actions, list(vocabulary))
    lengths = np.array([len(pieces) for pieces in tokenised])
    ids = np.zeros((len(tokenised), lengths.max()), int)
    for row, pieces in zip(ids, tokenised, strict=True):
        row[: len(pieces)] = [vocabulary[piece] for piece in pieces]
    parsed = jax.device_get(jax.jit(jax.vmap(automaton.parse))(ids, lengths))
    listed = ([each for each in turn if each[0] >= 0] for turn in parsed.actions.tolist())
    return list(zip(parsed.valid, listed, strict=True))


@pytest.mark.parametrize(
    ("format_name", "separator"),
    [("no_think", "|"), pytest.param("wm", "~~", marks=pytest.mark.full)],
)
def test_generated_calls(format_name, separator):
    chance, reply_format = random.Random(0), FORMATS[format_name]
    texts = [generate(chance, reply_format, separator) for _ in range(2000)]
    parsed = on_device(format_name, separator, [cut_up(chance, text) for text in texts])
    machine = ReplyMachine(reply_format, ActionGrammar(NAMES, separator, 2, COUNTS))
    for text, ours in zip(texts, parsed, strict=True):
        assert ours == replies.parse(text, format_name, NAMES, separator, 2, COUNTS)[:2], text
        is_valid, listed = machine.read(text)
        assert (is_valid, listed[:2]) == ours, text
    assert 0.2 < np.mean([valid for valid, _ in parsed]) < 0.8


def test_cases_worked_by_hand():
    first = [0, 1, 2, 3, 0, 0, 0]
    cases = {
        "Pick ( -1.5, +2.49 , 1234567)": (True, [[0, -2, 2, 99_999, 0, 0, 0]]),
        "pick(1,2,3),push(1,2,3,4,5,-6)": (True, [first, [2, 1, 2, 3, 4, 5, -6]]),
        "pick(1,2,3),place(1,2)": (False, [first]),
        "pick(1,2,3,4),pick(1,2,3)": (False, []),
        "pick(nan,2,3)": (False, []),
        "pick(1,2,3),pick(1</a,2,3)": (False, [first]),
        "pick()": (False, []),
        "pick": (False, []),
    }
    tokenised = [[f"<answer>{text}</answer>".encode()] for text in cases]
    assert on_device("no_think", ",", tokenised) == list(cases.values())


@pytest.mark.parametrize(
    "tokenizer", [lambda: tiny.model().tokenizer, qwen_style], ids=["nano", "qwen"]
)
def test_under_the_grammar_random_choices_make_valid_calls_within_any_budget(tokenizer):
    vocabulary, seen = Vocabulary(tokenizer(), 640), set()
    actions = ActionGrammar(NAMES, "|", 2, COUNTS)
    grammar = TokenGrammar(FORMATS["no_think"].segments(), actions, vocabulary)
    for budget in (grammar.shortest_reply, grammar.shortest_reply + 60):
        for ids in random_replies(grammar, vocabulary, budget):
            assert ids[-1] == vocabulary.stop_id
            text = vocabulary.bytes_of(ids)
            valid, calls, _ = replies.parse(text, "no_think", NAMES, "|", 99, COUNTS)
            assert valid, text
            seen |= {(len(calls), call[0], min(call) < 0) for call in calls}
    assert [set(each) for each in zip(*seen, strict=True)] == [{1, 2}, {0, 1, 2}, {False, True}]
