"""Descriptions of the 3D games, under each kind of judge."""

import itertools
import json

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import games
from tests.envs_jax.test_navigation import lone, room_with
from tests.envs_jax.test_primitive_skill import game, start
from tests.fakes.fake_openai import completion
from tests.judge.test_mesh import answers, folder
from tests.references import judge as reference
from vagen_jax.judge import exact_score
from vagen_jax.judge.games import facts_of
from vagen_jax.judge.judges import open_judge
from vagen_jax.judge.model.questions import Case
from vagen_jax.judge.model.samples import samples
from vagen_jax.judge.settings import JudgeConfig


def scene(name):
    """A lamp ahead and to the left; or red at (-50, -60, 20) and green at (-50, 60, 20)."""
    if name == "room":
        return lone(), lone().from_text(room_with(places=[[3000, 4500]]))
    return game("PlaceTwoCube")[0], start("PlaceTwoCube")


@pytest.mark.parametrize(
    ("name", "text", "score"),
    [
        ("room", "lamp ahead left", 1),
        ("room", '{"lamp": "ahead left"}', 1),
        ("room", "In front of me and to the left is the target.", 1),
        ("room", "I see a lamp. It is to my front-left, so I will move forward.", 1),
        ("room", "The bin is behind me, and the lamp is ahead on the left.", 1),
        ("room", "The lamp is ahead left, and a table is on the right.", 1),
        ("room", "The lamp is ahead and a little to the left, behind a low table.", 1),
        ("room", "The lamp is ahead left, near the back wall.", 1),
        ("room", "The lamp is ahead, to the left of the player.", 1),
        ("room", "The lamp is not in view so it must be to my left.", 0.5),
        ("room", "The lamp is ahead, to the left of the bin.", 0.5),
        ("room", "The lamp is right ahead.", 0.5),
        ("room", "The lamp is not to the right but to the left.", 0.5),
        ("room", "The lamp is ahead right.", 0),
        ("room", "The bin is ahead left.", 0),
        ("room", "lamp ahead behind left right", 0),
        ("room", "lamp ahead left. lamp behind. lamp right.", 0.5),
        ("room", "To find the lamp I will move forward and left.", 0),
        ("table", "red (-50,-60,20), green (-50,60,20)", 1),
        ("table", json.dumps({"red_cube": [-40, -70, 30], "green_cube": [-50.4, 60, 20]}), 1),
        ("table", "(-50, 60, 20) is green. The red cube has x=-50, y=-60, z=20.", 1),
        ("table", "red (-50,-60,20), green (-50,60,20), left target (80,-100,0)", 1),
        ("table", json.dumps({"red": [-50, -60, 20], "green": [-50, 60, 20]}, indent=2), 1),
        ("table", "Red is on the left target at (-50,-60,20), by green (-50,60,20).", 1),
        ("table", "Red is held by the gripper at (-50,-60,20). Green: (-50,60,20).", 1),
        ("table", "red (-50,-60,20), green (-50,60,20), so place(80,100,20)", 1),
        ("table", "Red will be on the green cube at (-50,-60,20).", 2 / 3),
        ("table", "red (-39,-60,20), green (-50,60,20)", 0.5),
        ("table", "Red goes from (0,0,20) to (-50,-60,20).", 2 / 3),
        ("table", "green (-50,-60,20), red (-50,60,20)", 0),
        ("table", "red (-50,-60,20) (-50,60,20), green (-50,-60,20) (-50,60,20)", 0),
        ("table", "Centres: (-50,-60,20), (-50,60,20)", 0),
        ("table", "red (nan, inf, 1e999)", 0),
    ],
)
def test_scores_worked_by_hand(name, text, score):
    assert exact_score(text, *scene(name)) == pytest.approx(score)


@pytest.mark.parametrize("name", ["room", "table"])
def test_any_text_gets_a_score(name):
    env, state = scene(name)
    words = [
        "red",
        "green",
        "lamp",
        "it",
        "left",
        "ahead",
        "not",
        "target",
        "from",
        ".",
        ",",
        "(",
        ")",
        "-",
        "20",
        "-50",
        "1e9",
        "9999999",
        "٣",
        "\n",
    ]

    @given(st.text() | st.lists(st.sampled_from(words)).map(" ".join))
    def check(text):
        assert 0 <= exact_score(text, env, state) <= 1

    check()


@pytest.mark.parametrize("name", ["navigation", "PlaceTwoCube"])
def test_the_cold_starts_descriptions_are_true_and_the_audits_are_read_as_stated(name):
    env = games.env(name)
    facts = facts_of(env)
    assert all(exact_score(facts.describe(each), env, each) == 1 for each in games.levels(env, 64))
    for number, (case, stated) in enumerate(itertools.islice(samples(env, "tuning", 0), 128)):
        assert facts.read(case.text) == stated, case.text
        assert (facts.score(stated, case.truth) == 1) == (number % 2 == 0)


@pytest.mark.parametrize(
    ("name", "answer", "score"),
    [
        ("room", "Lamp: ahead left\nbin behind\nend", 1),
        ("room", "target left\nend", 0.5),
        ("room", "lamp upstairs\nend", None),
        ("table", "red -50, -60, 20\n- Green cube: (-45, 60, 20)\nend", 1),
        ("table", "red 50, -60, 20\ngreen -50, 60, 20\nend", 0.5),
        ("table", "red -50.0, -60.4, 20\nend", 2 / 3),
        ("table", "end", 0),
        ("table", "red inf, nan, 20\nend", None),
        ("table", "red -50, -60\nend", None),
    ],
)
def test_an_api_judges_extraction_is_scored(api, name, answer, score):
    env, state = scene(name)
    api.respond = lambda _: completion(answer)
    config = JudgeConfig.parse({"kind": "api", "model": "some-model", "base_url": api.url})
    case = Case("a note", facts_of(env).truth(state))
    assert open_judge(config, env, []).judge([case]).judgements[0].score == score


@pytest.mark.full
@pytest.mark.parametrize("method", ["extract", "verdict"])
@pytest.mark.parametrize("name", ["navigation", "PlaceTwoCube"])
def test_a_mesh_judge_answers_as_transformers_would(name, method):
    env, keys = games.env(name), {"kind": "mesh", "model": str(folder("qwen3")), "batch_size": 2}
    judge = open_judge(JudgeConfig.parse(keys | {"method": method}), env, jax.devices()[-1:])
    cases = [sample.case for sample in itertools.islice(samples(env, "tuning", 0), 2)]
    texts, logprobs = answers(judge, cases)
    expected = list(reference.answers(folder("qwen3"), judge.question, cases))
    assert texts == [text for text, _ in expected]
    np.testing.assert_allclose(logprobs, [logprob for _, logprob in expected], atol=2e-4)
