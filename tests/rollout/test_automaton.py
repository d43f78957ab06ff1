"""The device's parser against regular expressions, on generated replies cut up at random."""

import random

import jax
import numpy as np
import pytest

from tests.references import replies
from vagen_jax.rollout.formats import FORMATS, META_TAGS, ActionGrammar, format_named
from vagen_jax.rollout.replies.automaton import ReplyAutomaton
from vagen_jax.rollout.replies.reading import read_reply
from vagen_jax.rollout.replies.reply_machine import ReplyMachine

pytestmark = pytest.mark.slow

NAMES = ("up", "down", "left", "right", "up_left")
TAGS = [
    f"<{slash}{name}>"
    for slash in ("", "/")
    for name in ("answer", "think", "observation", "prediction", "reasoning", "action", "explore")
]
SCRAPS = [
    *TAGS,
    "<",
    "</",
    "<answ",
    "</answer",
    "<ANSWER>",
    ">",
    " ",
    "\n",
    "\t",
    "x",
    "é",
    "√",
    ",",
    "~",
    "up",
    "a < b",
]


def generate(chance, reply_format, separator):
    def text():
        return chance.choice(
            ["box above left", " x ", "é√", "1 < 2 <b>", "<", "a</", "ok"] * 4 + ["", " \n"]
        )

    items = chance.choices(
        [*NAMES * 6, "UP", " Left\n", "", "jump", "u p", "upp", "up up"], k=chance.randint(0, 5)
    )
    bodies = {name: text() for name in ("observation", "think", "reasoning", "prediction")}
    bodies |= dict.fromkeys(("answer", "action"), separator.join(items))
    reply = reply_format.write(bodies | {"meta_reasoning": text()}, chance.randrange(4))
    if chance.random() < 0.2:
        reply = reply.replace("</planning>", "</monitor>")
    if chance.random() < 0.3:
        reply = reply.replace("><", chance.choice(["> <", ">\n<"])) + "\n"
    for _ in range(chance.choice([0, 0, 0, 1, 1, 2, 4])):
        boundaries = [at for at, character in enumerate(reply) if character == "<"] + [len(reply)]
        at = chance.choice(boundaries) if chance.random() < 0.6 else chance.randint(0, len(reply))
        scrap, removed = chance.choice([(chance.choice(SCRAPS), 0), ("", 1), ("", 7)])
        reply = reply[:at] + scrap + reply[at + removed :]
    return reply.encode()


def answer(action):
    return f"<answer>{action}</answer>".encode()


def cut_up(chance, reply):
    """Tokens of any length, some splitting a character and some holding no bytes at all."""
    longest, pieces = chance.choice([1, 4, 30]), []
    while reply:
        size = chance.randint(0 if longest > 1 else 1, longest)
        pieces, reply = [*pieces, reply[:size]], reply[size:]
    return pieces


def parse_on_device(format_name, separator, tokenised):
    vocabulary = {piece: id_ for id_, piece in enumerate(sorted({p for t in tokenised for p in t}))}
    automaton = ReplyAutomaton(
        format_named(format_name), ActionGrammar(NAMES, separator, 3), list(vocabulary)
    )
    lengths = np.array([len(pieces) for pieces in tokenised])
    ids = np.full((len(tokenised), lengths.max()), len(vocabulary) - 1)
    for row, pieces in zip(ids, tokenised, strict=True):
        row[: len(pieces)] = [vocabulary[piece] for piece in pieces]
    return jax.device_get(jax.jit(jax.vmap(automaton.parse))(ids, lengths))


@pytest.mark.parametrize(
    ("format_name", "separator"),
    [*((name, ",") for name in FORMATS | replies.PATTERNS), ("answer", "~~")],
)
def test_generated_replies(format_name, separator):
    chance = random.Random(format_name)
    texts = [generate(chance, format_named(format_name), separator) for _ in range(3000)]
    parsed = parse_on_device(format_name, separator, [cut_up(chance, text) for text in texts])
    machine = ReplyMachine(format_named(format_name), ActionGrammar(NAMES, separator, 3))
    for text, valid, actions, spans, choice, ends in zip(texts, *parsed, strict=True):
        ours = valid, actions[actions >= 0].tolist(), [text[start:end] for start, end in spans]
        assert ours == replies.parse(text, format_name, NAMES, separator, 3), text
        # The host's two readers. The second takes any text for an action.
        is_valid, listed = machine.read(text)
        assert (is_valid, listed[:3]) == ours[:2], text
        if reading := read_reply(format_named(format_name), text):
            assert (
                valid == replies.parse(answer(reading.action), "no_think", NAMES, separator, 3)[0]
            )
        if valid:
            assert (reading.choice, reading.segment_ends[:-1]) == (choice, list(ends[:-1])), text
        if valid and "rlvmr" in format_name:
            assert f"<{META_TAGS[choice]}>".encode() in text
    assert 0.1 < parsed.valid.mean() < 0.8
    assert (~parsed.valid & (parsed.actions[:, 0] >= 0)).sum() > 100


def test_cases_worked_by_hand():
    cases = {
        "hm</think><answer>up</answer>": (True, [0]),
        "<think>hm</think> <answer> Up , ,DOWN,</answer>\n": (True, [0, 1]),
        "hm</think><answer>up,up,down,left</answer>": (True, [0, 0, 1]),
        "hm</think><answer>up,jump,down</answer>": (False, [0]),
        "<think></think><answer>up</answer>": (False, [0]),
        "a</think>b</think><answer>up</answer>": (False, [0]),
        "hm</think><answer>up</answer><answer>down</answer>": (False, [0]),
        "hm</think><answer>up</answer> done": (False, [0]),
        "hm</think><answer>up,down": (False, []),
        "hm</think><answer></answer>": (False, []),
    }
    parsed = parse_on_device("free_think", ",", [[text.encode()] for text in cases])
    results = [
        (valid, actions[actions >= 0].tolist()) for valid, actions, *_ in zip(*parsed, strict=True)
    ]
    assert results == list(cases.values())
