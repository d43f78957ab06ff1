"""The exact judge pays for plain wording on the 3D games, and not for what a text denies."""

from functools import cache

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.judge import test_scenes
from vagen_jax.judge import exact_score

scene = cache(test_scenes.scene)
RED, GREEN = "(-50, -60, 20)", "(-50, 60, 20)"

TRUE = {
    "room": [
        "The lamp is four steps ahead and three steps to the left.",
        "The lamp is at my 10 o'clock.",
        "The lamp is on the left side of the image.",
        "I am behind and to the right of the lamp.",
        "I am facing the lamp, which is a little to my left.",
        "The lamp and the bin are both ahead and to the left.",
        "The lamp is ahead. It is also to my left.",
        "The lamp was on my right, but now it is ahead and to the left.",
        "The lamp is no longer behind me, but ahead on the left.",
        "There is no lamp behind me. The lamp is ahead left.",
    ],
    "table": [
        f"The red and green cubes are at {RED} and {GREEN}, respectively.",
        f"Red is at {RED}, not at (0, 0, 20). Green is at {GREEN}.",
        f"Red was at (0, 0, 20) and is now at {RED}. Green is at {GREEN}.",
        f"Red is at {RED} and needs to go to (80, 100, 20). Green is at {GREEN}.",
        f"Red has y=-60, x=-50, z=20. Green is at {GREEN}.",
        f"Red will arrive at the left target at {RED}. Green stays at {GREEN}.",
    ],
}
UNPAID = {
    "room": [
        "There is no lamp ahead on the left.",
        "I do not see the lamp ahead on the left.",
        "The lamp is not ahead and to the left.",
        "The lamp cannot be ahead left.",
        "The lamp is ahead or to the left.",
        "The bin or the lamp is ahead left.",
        "Is the lamp ahead and to the left?",
        "I don't think the lamp is ahead left.",
        "The lamp is ahead left. The lamp is not ahead left.",
        "I am ahead and to the left of the lamp.",
        "The lamp is at my 4 o'clock.",
    ],
    "table": [
        f"Red is not at {RED}.",
        f"Red is no longer at {RED}.",
        f"There is no red cube at {RED}.",
        f"Neither red nor green is at {GREEN}.",
        f"Red or green is at {GREEN}.",
        f"Is red at {RED}?",
        f"I want red to be at {RED}.",
        f"Red is at {RED}. Red is not at {RED}.",
        "Green has y=-50, x=60, z=20.",
    ],
}


@pytest.mark.parametrize("name", TRUE)
def test_true_sentences_earn_the_full_score(name):
    scores = {text: exact_score(text, *scene(name)) for text in TRUE[name]}
    assert scores == dict.fromkeys(TRUE[name], 1)


@pytest.mark.parametrize("name", UNPAID)
def test_denials_hedges_wishes_and_contradictions_earn_nothing(name):
    scores = {text: exact_score(text, *scene(name)) for text in UNPAID[name]}
    assert scores == dict.fromkeys(UNPAID[name], 0)


@given(
    st.sampled_from(["The lamp is {}", "The target will {}be ", "I see the lamp. It is {}"]),
    st.sampled_from(["", "a little ", "two steps ", "1.5 m "]),
    st.booleans(),
    st.booleans(),
)
def test_a_bearing_is_paid_only_if_it_is_true_and_not_denied(opening, distance, ahead, left):
    wording = (
        f"{opening}{distance}{'ahead' if ahead else 'behind me'} and "
        f"{distance}to the {'left' if left else 'right'}."
    )
    assert exact_score(wording.format(""), *scene("room")) == (ahead and left)
    assert exact_score(wording.format("not "), *scene("room")) == 0


@given(st.permutations(range(3)), st.integers(-20, 20), st.sampled_from(["{}={}", "{}: {} mm"]))
def test_a_centre_is_paid_only_if_it_is_true_and_not_denied(order, miss, label):
    centre = -50, -60 + miss, 20
    point = ", ".join(label.format("xyz"[axis], centre[axis]) for axis in order)
    paid = exact_score(f"The red cube is at {point}.", *scene("table"))
    assert paid == pytest.approx(2 / 3 * (abs(miss) <= 10))
    assert exact_score(f"The red cube is not at {point}.", *scene("table")) == 0
