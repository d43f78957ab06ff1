"""The exact reader on English, as models write it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vagen_jax.envs_jax import make
from vagen_jax.judge.games import facts_of

ENV, _ = make("sokoban")
SIGNS = {"^": -1, "v": 1, "<": -1, ">": 1, "=": 0, "?": None}


def read(text):
    return sorted(map(tuple, facts_of(ENV).read(text)), key=str)


def relations(short):
    """From "box ^<, target =?"."""
    entries = [entry.split() for entry in short.split(",") if entry]
    return sorted(((kind, SIGNS[v], SIGNS[h]) for kind, (v, h) in entries), key=str)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("TARGET: Left/Above!!! BOX -- right; below", "target ^<, box v>"),
        ("**Box**: top-left\n**Target**: lower-right", "box ^<, target v>"),
        ("The box is up and to the left of me.", "box ^<"),
        ("A crate lies north-east of the agent, and the goal is due south.", "box ^>, target v="),
        ("The box is to the left of the player in the same row.", "box =<"),
        ("The box is directly above me.", "box ^="),
        ("The box is right below me.", "box v="),
        (
            "Above and to my left is the box; below and to my right, the target.",
            "box ^<, target v>",
        ),
        ("The box is below me. It is also on my right.", "box v>"),
        # Negation.
        ("The box is not above me but below, and to the left.", "box v<"),
        ("The box is left of me, neither above nor below.", "box =<"),
        ("The target isn't left of me.", ""),
        ("There is no box to my left.", ""),
        # Several boxes, and objects that share a clause.
        ("One box is above left and another box is below right.", "box ^<, box v>"),
        ("box0 above left, box1 below right", "box ^<, box v>"),
        ("Two boxes are above and to the right of me.", "box ^>, box ^>"),
        ("The boxes are above left and below right.", "box ^<, box v>"),
        ("The box and the target are both below and left of me.", "box v<, target v<"),
        ("The box is on the target, directly to my right.", "box =>, target =>"),
        # From the object's side.
        ("The player is below the box.", "box ^?"),
        ("I am above and to the left of the target.", "target v>"),
        (
            "The player is directly left of the box, and the target is lower left.",
            "box =>, target v<",
        ),
        ("I am standing on the target.", "target =="),
        # Words of direction that place no object from the player.
        ("I will push the box down and then move left.", ""),
        ("The box is in the top left corner of the grid.", ""),
        ("There is a wall to my left, and the box is above right.", "box ^>"),
        ("The box is above left. The target is right of the box.", "box ^<"),
        ("The target is left of the box and above the player.", "target ^?"),
        ("The box is in the same row as the target and above the player.", "box ^?, target ^?"),
        ("The box is at the top of the grid, and the target is in the bottom-left corner.", ""),
        ("The box is in the second row and the third column.", ""),
        ("box above left, target below left. The box is to my left.", "box ^<, target v<"),
        ("I am at (2, 1). The box is directly to my right. Target: (1, 3).", "box =>, target ^>"),
        ("The box is above or below, left or right.", ""),
    ],
)
def test_wording(text, expected):
    assert read(text) == relations(expected)


ROWS = {-1: ["above", "up", "top", "upper"], 0: ["same row"], 1: ["below", "down", "lower"]}
COLUMNS = {-1: ["left", "to the left"], 0: ["same column"], 1: ["right", "on the right"]}
RELATION = st.tuples(st.sampled_from(["box", "target"]), *[st.sampled_from([-1, 0, 1])] * 2)


@given(st.lists(RELATION, max_size=5), st.data())
def test_case_order_and_punctuation_change_nothing(stated, data):
    def one_of(options):
        return data.draw(st.sampled_from(options))

    clauses = []
    for kind, vertical, horizontal in stated:
        axes = data.draw(st.permutations([one_of(ROWS[vertical]), one_of(COLUMNS[horizontal])]))
        lead = one_of([f"{kind} ", f"{kind}: ", f"a {kind} is "])
        clauses.append(lead + one_of([" ", ", ", " and "]).join(axes))
    text = one_of([", ", "; ", ". ", "\n"]).join(clauses)
    assert read(one_of([str, str.upper, str.title])(text)) == sorted(stated, key=str)


@given(RELATION.filter(lambda relation: all(relation[1:])))
def test_a_place_seen_from_the_object_is_reversed(relation):
    kind, vertical, horizontal = relation
    text = f"The player is {ROWS[-vertical][0]} and {COLUMNS[-horizontal][0]} of the {kind}."
    assert read(text) == [relation]
