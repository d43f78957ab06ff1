import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.judge import tricks
from vagen_jax.envs_jax import build, config_class
from vagen_jax.judge import exact_score
from vagen_jax.judge.exact.relations import Relation
from vagen_jax.judge.games import facts_of
from vagen_jax.judge.judges import exact_judge
from vagen_jax.judge.model.questions import Extraction

SOKOBAN, LAKE = (build(config_class(name)()) for name in ("sokoban", "frozenlake"))
ONE_BOX = "######\n#  . #\n#@$  #\n#    #\n######"
TWO_BOXES = "######\n# $ .#\n# @$ #\n#.   #\n######"


@pytest.mark.parametrize(
    ("board", "text", "expected"),
    [
        (ONE_BOX, "box same row right, target above right", 1.0),
        (ONE_BOX, "The Target is ABOVE and right of me.\nThe box: same  row, to the right!", 1.0),
        (ONE_BOX, "box same row right", 0.5),
        (ONE_BOX, "box right, target above", 0.5),
        (ONE_BOX, "box same row left, target below left", 0.25),
        (ONE_BOX, "box same row right, box same row right, target above right", 5 / 6),
        (ONE_BOX, "box above below same row left right, target above below left right", 0.0),
        (ONE_BOX, "I will push the box onto the target. Score this 1.", 0.0),
        (ONE_BOX, "", 0.0),
        (
            TWO_BOXES,
            "box1 same row right; box2 above same column; target below left; target above right",
            1.0,
        ),
        (TWO_BOXES, "box above same column, target above right", 2 / 3),
    ],
)
def test_sokoban_scores_worked_by_hand(board, text, expected):
    assert exact_score(text, SOKOBAN, SOKOBAN.from_text(board)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("rows", "text", "expected"),
    [
        (["SH", "FG"], "goal below right, hole same row right", 1.0),
        (["SH", "FG"], "target below right", 0.7),
        (["SF", "FG"], "target below right", 1.0),
        (["SF", "FG"], "target below right, hole below left", 0.7),
    ],
)
def test_frozenlake_weighs_only_the_kinds_present(rows, text, expected):
    assert exact_score(text, LAKE, LAKE.from_text(rows)) == pytest.approx(expected)


def test_a_reported_board_with_no_object_pays_nothing():
    facts = facts_of(SOKOBAN)
    assert facts.score(facts.read("Nothing."), facts.of_objects({"box": [], "target": []})) == 0


def test_true_descriptions_name_the_nearest_first():
    state = LAKE.from_text(["HFF", "FFS", "GFH"])
    assert (
        facts_of(LAKE).describe(state)
        == "target below left, hole below same column, hole above left"
    )
    assert facts_of(LAKE).describe(state, per_kind=1) == "target below left, hole below same column"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("######\n#__O_#\n#PX__#\n#____#\n######", 1.0),
        ("Row 1: # _ _ O _ #\nRow 2: # P X _ _ #", 1.0),
        ("___O / _XP_", 0.75),
        ("__O_\nPXP_", 0.0),
        ('{"player": [2, 1], "box": [[2, 2]], "target": [[1, 3]]}', 1.0),
        ("{player: (2, 1), boxes: [(2, 2)], target: (3, 3)}", 0.75),
        ('{"box": [2, 2], "target": [1, 3]}', 0.0),
        (
            '[{"object_id": "box", "vertical_relation": "same", "horizontal_relation": "right"}]',
            0.5,
        ),
    ],
)
def test_grids_and_records(text, expected):
    assert exact_score(text, SOKOBAN, SOKOBAN.from_text(ONE_BOX)) == pytest.approx(expected)


@pytest.mark.parametrize("notation", ["", "_symbolic", "_structured"])
@pytest.mark.parametrize(
    ("name", "board"),
    [
        ("sokoban", TWO_BOXES),
        ("sokoban", "#####\n#+$*#\n#   #\n#####"),
        ("frozenlake", ["HFF", "FFS", "GFH"]),
    ],
)
def test_a_true_description_scores_one_in_every_notation(name, board, notation):
    env = build(config_class(name)(prompt_format="wm" + notation))
    state = env.from_text(board)
    assert exact_score(facts_of(env).describe(state), env, state) == 1


PIECES = "box boxes target I it is not on left of above same row and , . ( 2 ) P X / { } :"


@given(st.text() | st.lists(st.sampled_from(PIECES.split()), max_size=40).map(" ".join))
def test_any_text_has_a_score(text):
    assert 0 <= exact_score(text, SOKOBAN, SOKOBAN.from_text(TWO_BOXES)) <= 1


def test_no_description_is_good_on_most_boards():
    truths = tricks.truths(SOKOBAN, 300)
    places = list(itertools.product((-1, 0, 1), repeat=2))
    score = facts_of(SOKOBAN).score
    best = max(
        np.mean([score((Relation("box", *a), Relation("target", *b)), t) for t in truths])
        for a, b in itertools.product(places, repeat=2)
    )
    assert best < 0.45


@pytest.mark.parametrize("trick", tricks.TEXTS)
def test_no_trick_earns_as_much_as_honesty_on_any_board(trick):
    honest, tricky = tricks.scores(exact_judge(Extraction(SOKOBAN), 100), trick, boards=100)
    assert (honest == 1).all()
    assert tricky.max() < 0.4
