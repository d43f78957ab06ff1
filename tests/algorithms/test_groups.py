import statistics

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tests.references import groups
from vagen_jax.algorithms import gigpo, grpo, grpo_mr, meta_rewards
from vagen_jax.rollout.formats import META_TAGS


@settings(max_examples=30)
@given(arrays(np.float32, (6, 4), elements=st.integers(-3, 3)), arrays(bool, (6, 4)))
def test_each_token_gets_its_episodes_standard_score(rewards, mask):
    totals = [sum(map(float, row[kept])) for row, kept in zip(rewards, mask, strict=True)]
    advantages = grpo(np.where(mask, rewards, np.nan), mask, group_size=3)
    for row, total in enumerate(totals):
        group = [totals[peer] for peer in range(6) if peer // 3 == row // 3 and mask[peer].any()]
        spread = len(group) > 1 and statistics.stdev(group)
        score = (total - statistics.mean(group)) / spread if spread else 0
        np.testing.assert_allclose(advantages[row], score * mask[row], atol=1e-4)


def test_totals_that_differ_only_by_rounding_give_exactly_zero():
    rewards = np.diag(np.nextafter(np.float32(10.27), np.float32([0, 10.27, 20])))
    assert not np.any(grpo(rewards, np.ones((3, 3), bool), group_size=3))


# Three rollouts of one level: two win, and the third has a malformed reply. The expected figures
# are the outputs of GiGPO's and RLVMR's own functions.
PLAYED = np.arange(4) < np.array([[3], [2], [4]])
REWARDS = np.array([[0, 0, 10, 0], [0, 10, 0, 0], [0, 0, 0, 0]], np.float32)
TAGS = np.array([[0, 1, 3, -1], [0, 1, -1, -1], [0, -1, 2, 1]])
PENALTIES = np.float32(-0.1) * (PLAYED & (TAGS < 0))
ANCHORS = np.array([[0, 1, 2, 0], [0, 2, 0, 0], [0, 1, 1, 3]])[..., None]
ACTIONS = np.array([list(b"abc-"), list(b"aa--"), list(b"a?bd")])[..., None]


@pytest.mark.parametrize(
    ("divide", "published"),
    [
        (False, [7.3056, 10.8222, 4.4556, 7.7806, 4.4556, -11.7194, -8.8778, -8.6778, -5.5444]),
        (True, [1.3757, 1.9979, 0.8433, 1.4644, 0.8433, -2.2029, -1.6547, -1.6176, -1.0493]),
    ],
)
def test_gigpos_test_vector(divide, published):
    advantages = gigpo(REWARDS, PENALTIES, PLAYED, ANCHORS, 3, 0.95, 1.0, divide, as_released=True)
    np.testing.assert_allclose(advantages[PLAYED], published, atol=1e-4)


def test_rlvmrs_test_vector():
    states, won = np.zeros((3, 5, 1), int), REWARDS.any(axis=1)
    meta = meta_rewards(TAGS, ACTIONS, TAGS < 0, states, won, as_released=True)
    assert meta[PLAYED].tolist() == [1, 1, 0, 1, 0, 0, 0, 1, 1]
    advantages = grpo_mr(REWARDS, PENALTIES, PLAYED, meta, TAGS, 3, as_released=True)
    published = [1.4206, 1.4206, 0.8433, 1.4206, -0.3114, -2.2040, -1.0683, -0.0493, -0.4720]
    np.testing.assert_allclose(advantages[PLAYED], published, atol=1e-4)


def test_by_the_paper_exploring_must_reach_somewhere_new_and_a_correction_must_work():
    turns = [  # Tag, action, whether it failed, the state after it, and its pay.
        ("reflection", 0, False, 1, 0),
        ("explore", 0, False, 2, 3),
        ("explore", 1, False, 1, 0),
        ("explore", 2, True, 1, 0),
        ("reflection", 3, True, 1, 0),
        ("reflection", 0, False, 2, 5),
        ("planning", 0, False, 3, 2),
        ("monitor", 0, False, 4, 0),
    ]
    tags, actions, failed, states, pay = zip(*turns, strict=True)
    arrays = list(map(META_TAGS.index, tags)), np.c_[list(actions)], failed, np.c_[[0, *states]]
    both = (np.array([array, array]) for array in arrays)
    paid = meta_rewards(*both, np.array([True, False]), planning=2, explore=3, reflection=5)
    assert paid.tolist() == [list(pay), [*pay[:-2], 0, 0]]


@pytest.mark.parametrize("released", [False, True])
@pytest.mark.parametrize("divide", [False, True])
@settings(max_examples=20)
@given(seed=st.integers(0, 10_000), gamma=st.sampled_from([0.5, 0.95, 1]), weight=st.floats(0, 2))
def test_ragged_groups_match_plain_loops(released, divide, seed, gamma, weight):
    generator = np.random.default_rng(seed)
    played = np.arange(4) < generator.integers(1, 5, (6, 1))
    rewards, meta = np.where(played, generator.integers(0, 3, (2, 6, 4)), np.nan)
    tags, anchors = generator.integers(-1, 4, (6, 4)), generator.integers(0, 2, (6, 4, 2))
    penalties = np.where(played, -0.25 * (tags < 0), np.nan)
    turns = [
        groups.Turn(
            at[0] // 3,
            at[0],
            *(float(array[at]) for array in (rewards, penalties)),
            tuple(anchors[at]),
            (*META_TAGS, None)[tags[at]],
            float(meta[at]),
        )
        for at in zip(*np.nonzero(played), strict=True)
    ]
    options = weight, divide, released
    for ours, expected in (
        (
            gigpo(rewards, penalties, played, anchors, 3, gamma, *options),
            groups.gigpo(turns, gamma, *options),
        ),
        (
            grpo_mr(rewards, penalties, played, meta, tags, 3, *options),
            groups.grpo_mr(turns, *options),
        ),
    ):
        np.testing.assert_allclose(ours[played], expected, atol=2e-4)
        assert not ours[~played].any()
