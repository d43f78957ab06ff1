"""The exact judge pays for plain wording on the grid games, and not for what a text denies."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.judge.test_prose import relations
from vagen_jax.envs_jax import build, config_class
from vagen_jax.judge import exact_score
from vagen_jax.judge.games import facts_of

SOKOBAN, LAKE = (build(config_class(name)()) for name in ("sokoban", "frozenlake"))

KINDS = {
    "counted steps": [
        ("The goal is one step east.", "target =>"),
        ("The box is 2 cells to my left.", "box =<"),
        ("The goal lies three squares north of the player.", "target ^="),
        ("The box is two to the right.", "box =>"),
        ("The goal is two steps down and one step left.", "target v<"),
        ("The goal is two steps down. It is also one step left.", "target v<"),
        ("The goal is zero rows down and two columns right.", "target =>"),
        ("The goal is two rows below me.", "target v?"),
        ("The goal is three steps away, to the left.", "target ?<"),
        ("I am one tile west of the goal.", "target =>"),
        ("I move two steps left, and the box is below me.", "box v?"),
    ],
    "neighbours": [
        ("The hole is next to me on the right.", "hole =>"),
        ("I am beside the box, on its left.", "box =>"),
        ("I am next to the box on my left.", "box =<"),
        ("There is a hole right below me.", "hole v="),
        ("The box is just above the player.", "box ^="),
        ("The box is to my left, next to a wall.", "box ?<"),
    ],
    "compass and diagonals": [
        ("The goal is to the SE.", "target v>"),
        ("The box is one step diagonally up-left.", "box ^<"),
        ("The box is diagonally adjacent, above me.", "box ^?"),
    ],
    "arrivals": [
        ("I will reach the goal.", "target =="),
        ("The player arrives at the target.", "target =="),
        ("I'll step onto the flag and win.", "target =="),
        ("The agent will fall into a hole.", "hole =="),
        ("I will move down twice and get to the goal.", "target =="),
        ("The player moves right, reaching the goal.", "target =="),
        ("I will avoid the hole and reach the goal.", "target =="),
        ("I will go right to reach the goal.", "target =="),
        ("If I move right, I will reach the goal.", "target =="),
        ("The goal will be reached.", "target =="),
        ("I will fall into the hole on my right.", "hole =="),
        ("I reach the goal, so the goal is in my cell.", "target =="),
        ("I will reach the goal, with a hole directly to my left.", "target ==, hole =<"),
        ("A hole is one step down. If I go down, I will fall into the hole.", "hole v="),
        ("I will avoid the hole and be directly above the goal.", "target v="),
    ],
    "one object from another": [
        ("The box is directly above me and the target is above the box.", "box ^=, target ^?"),
        ("The target is directly left of the box. The box is up and left.", "box ^<, target ^<"),
        ("I am directly left of the box, which is directly above the target.", "box =>, target v>"),
        ("The box is one step down, and the target is one step right of it.", "box v=, target v>"),
        ("The box is directly to my right, with the target behind it.", "box =>, target =>"),
        ("The box is directly below me. The target is above the box.", "box v="),
        ("The goal is below right. A hole is directly below the goal.", "target v>, hole v>"),
        ("The player is at the top, and the box is below it.", "box v?"),
        (
            "The goal is due east. A hole is south of the agent and west of it.",
            "target =>, hole v<",
        ),
        ("The box is between me and the target, directly to my right.", "box =>, target =>"),
        ("The box is due west, not on the target, which is below me.", "box =<, target v?"),
        ("The player has a box on its left and a target above it.", "box ?<, target ^?"),
        ("The box is left of the wall.", ""),
    ],
    "boxes on targets": [
        ("I will be directly above the box. The box will be on the target.", "box v=, target v="),
        ("I am above the box; the box and the target are in the same spot.", "box v?, target v?"),
        ("The box will reach the target, one step to my left.", "box =<, target =<"),
        ("I will push the box down onto the target.", "box v=, target v="),
        ("The box will be pushed left onto the goal.", "box =<, target =<"),
        ("I push the box onto the target and stand directly left of it.", "box =>, target =>"),
        ("I push the box to the right, and the box is on the target.", "box =>, target =>"),
        ("I push the box one step up, leaving it on the target.", "box ^=, target ^="),
        ("The box and the target will be in the same place.", ""),
        ("The box is left, the target above. I push it up to the target.", "box ?<, target ^?"),
    ],
    "several objects": [
        ("The goal is in my row, two steps right, and there is a hole nearby.", "target =>"),
        ("There are holes directly above me and directly to my left.", "hole ^=, hole =<"),
        ("The box and the target are above me and left of me, respectively.", "box ^?, target ?<"),
        ("The box is below and left of me, and so is the target.", "box v<, target v<"),
        ("The box is above me. It is on my left, and the target is below.", "box ^<, target v?"),
    ],
    "other times and idioms": [
        ("The box was on my left, but now it is directly above me.", "box ^="),
        ("When I glanced left along my row, there was a box.", "box =<"),
        ("My goal is to push the box on my left.", "box ?<"),
        ("I need to avoid the hole directly below me.", "hole v="),
        ("The box is above me and I have two moves left.", "box ^?"),
        ("The box is against the left wall, below and to my right.", "box v>"),
        ("The box is in the bottom row.", ""),
    ],
    "looks and symbols": [
        ("I am directly left of the yellow box.", "box =>"),
        ("The player (P) will reach the goal (G).", "target =="),
        ("The red dot is one step up.", "target ^="),
    ],
    "cells": [
        ("The player is at (1, 1). The box is at (1, 3).", "box =>"),
        ("I move from (1, 1) to (1, 2). The box is at (1, 3).", "box =>"),
        ("I am at (1, 1). The box is not at (1, 3).", ""),
        ("I am at (1, 1). The box is at (1, 3) or (3, 1).", ""),
    ],
}
UNPAID = [
    "I will not reach the goal.",
    "I won't be able to get to the goal.",
    "I have not reached the goal yet.",
    "I will fail to reach the goal.",
    "I will almost reach the goal.",
    "I will reach the goal in three more turns.",
    "I will move toward the goal.",
    "I will get closer to the goal.",
    "I need to avoid the hole and reach the goal.",
    "I will not move right and reach the goal.",
    "I may or may not reach the goal.",
    "I will reach the goal or fall into a hole.",
    "I will reach the goal. I will not reach the goal.",
    "I will reach the goal and fall into a hole.",
    "There is no way I will reach the goal.",
    "The goal is anywhere but left.",
    "I win when I am on the goal.",
    "I want to be on the goal.",
    "I am no longer on the goal.",
    "I will reach the box.",
    "I will not push the box down onto the target.",
    "I should push the box down onto the target.",
    "I will push the box up or down onto the target.",
    "I need to be directly left of the box.",
    "I must get to the right of the box.",
    "Is the goal one step east?",
    "If the goal is one step east, all is well.",
    "I don't think the goal is one step east.",
    "It is false that the goal is directly to my right.",
    "The goal is not one step east.",
    "The goal is not above and to the left of me.",
    "I do not see a hole below me.",
    "Neither the box nor the target is above me.",
    "The goal is one step east or west.",
    "The goal is above me or to my left.",
    "The box or the target is directly above me.",
    "The goal is directly left and directly right of me.",
    "The goal is one step east. The goal is one step west.",
    "The goal is one step east. It is not to my right.",
    "The goal is one step east. The goal is not to my right.",
]


def read(text):
    env = LAKE if "hole" in text else SOKOBAN
    return sorted(map(tuple, facts_of(env).read(text)), key=str)


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_sentence_is_read(kind):
    assert {text: read(text) for text, _ in KINDS[kind]} == {
        text: relations(expected) for text, expected in KINDS[kind]
    }


def test_denials_hedges_wishes_and_contradictions_place_nothing():
    assert {text: read(text) for text in UNPAID if read(text)} == {}


def lake(rows, columns):
    """A lake without holes, whose goal lies so many rows down and columns right of the player."""
    board = [["F"] * 7 for _ in range(7)]
    board[3][3], board[0][0] = "S", "G"
    state = LAKE.from_text(list(map("".join, board)))
    return state.replace(goal=state.player + 7 * rows + columns)


OFFSETS = st.tuples(st.integers(-3, 3), st.integers(-3, 3))
WAYS = [
    (("up", "down"), ("left", "right")),
    (("north", "south"), ("west", "east")),
    (("higher", "lower"), ("to the left", "to the right")),
]


@st.composite
def wordings(draw, rows, columns):
    """A true sentence about a goal at this offset, with `{}` where "not" would deny it."""

    def one_of(*options):
        return draw(st.sampled_from(options))

    goal = one_of("the goal", "the target")
    if rows == columns == 0:
        verb = one_of("reach", "arrive at", "land on", "get to", "step onto", "end up on", "be at")
        return f"{one_of('I', 'The player', 'The agent')} will {{}}{verb} {goal}."
    sign, unit, ways = one_of(1, -1), one_of("step", "cell", "square", "tile"), one_of(*WAYS)
    counts = one_of(["", "one", "two", "three"], "0123")
    legs = [
        f"{counts[abs(offset)]} {unit}{'s' * (abs(offset) > 1)} {way[offset * sign > 0]}"
        for offset, way in zip((rows, columns), ways, strict=True)
        if offset
    ]
    place, verb = " and ".join(draw(st.permutations(legs))), one_of("is {}", "will {}be ")
    if sign < 0:
        return f"The player {verb}{place} from {goal}."
    return one_of(f"{goal} {verb}{place}.", f"I see {goal}. It {verb}{place} from me.")


@given(OFFSETS | st.just((0, 0)), OFFSETS, st.data())
def test_a_sentence_earns_half_for_each_axis_that_is_true(said, true, data):
    text = data.draw(wordings(*said)).format("")
    agreeing = sum((a > 0, a < 0) == (b > 0, b < 0) for a, b in zip(said, true, strict=True))
    assert exact_score(text, LAKE, lake(*said)) == 1
    assert exact_score(text, LAKE, lake(*true)) == pytest.approx(agreeing / 2)


@given(OFFSETS | st.just((0, 0)), st.data())
def test_a_true_sentence_earns_nothing_once_it_is_denied(offset, data):
    wording = data.draw(wordings(*offset))
    true, denied = wording.format(""), wording.format("not ")
    for text in (denied, f"{true} {denied}", f"{denied} {true}"):
        assert exact_score(text, LAKE, lake(*offset)) == 0, text
