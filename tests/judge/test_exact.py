import pytest

from vagen_jax.envs_jax import build, config_class
from vagen_jax.judge import exact_score
from vagen_jax.judge.descriptions import describe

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


def test_true_descriptions_name_the_nearest_first():
    state = LAKE.from_text(["HFF", "FFS", "GFH"])
    assert describe(LAKE, state) == "target below left, hole below same column, hole above left"
    assert describe(LAKE, state, per_kind=1) == "target below left, hole below same column"
