import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.references import estimators
from vagen_jax.algorithms import bi_level_gae, gae, masked_gae, mixed_gae, turn_gae, whiten

# The outputs of VAGEN's own functions for two turns of three and two tokens.
VALUES = [0.2, 0.4, 0.5, 0.6, 0.8]
REWARDS = [-0.01, -0.02, 0.5, -0.03, 1.0]
TURN_END = [0, 0, 1, 0, 1]
PUBLISHED = {
    "masked": (
        [0.965030, 0.874332, 0.897118, 0.3402, 0.2],
        [0.868194, 0.613932, 0.677810, -0.883450, -1.276486],
        [1.165030, 1.274332, 1.397118, 0.9402, 1.0],
    ),
    "bi_level": (
        [0.991928, 0.904521, 0.931, 0.3402, 0.2],
        [0.853731, 0.619363, 0.690362, -0.893767, -1.269690],
        [1.191928, 1.304521, 1.431, 0.9402, 1.0],
    ),
}


def spread(values, places, fill, length=48):
    row = np.full(length, fill, np.float32)
    row[places] = values
    return row[None]


@pytest.mark.parametrize("estimator", PUBLISHED)
@pytest.mark.parametrize("places", [[0, 1, 2, 3, 4], [7, 8, 9, 30, 31]], ids=["dense", "gaps"])
def test_vagens_test_vector(estimator, places):
    mask = spread(1, places, 0)
    arrays = spread(REWARDS, places, np.nan), spread(VALUES, places, np.nan), mask
    if estimator == "masked":
        advantages, returns = masked_gae(*arrays, gamma=0.99, lam=0.9)
    else:
        advantages, returns = bi_level_gae(
            *arrays, spread(TURN_END, places, 0), gamma=0.99, lam=0.9, gamma_turn=0.95, lam_turn=0.9
        )
    results = advantages, whiten(advantages, mask > 0), returns
    for ours, published in zip(results, PUBLISHED[estimator], strict=True):
        np.testing.assert_allclose(ours, spread(published, places, 0), atol=2e-6)


def test_vagens_turn_wise_vector():
    mask, turn_end = np.ones((1, 5), bool), np.array([TURN_END], bool)
    advantages, returns = turn_gae([REWARDS], [VALUES], mask, turn_end, 0.95, 0.9)
    np.testing.assert_allclose(advantages, [[0.931] * 3 + [0.2] * 2], atol=2e-6)
    whitened = whiten(advantages, mask, turn_end)
    np.testing.assert_allclose(whitened, [[0.707107] * 3 + [-0.707107] * 2], atol=2e-6)
    np.testing.assert_allclose(returns, [[0, 0, 1.431, 0, 1]], atol=2e-6)


turns = st.lists(st.tuples(st.integers(0, 5), st.integers(1, 6)), max_size=4)


@settings(max_examples=60)
@given(
    episodes=st.lists(turns, min_size=3, max_size=3),
    discounts=st.tuples(*[st.floats(0, 1, width=32)] * 4),
    seed=st.integers(0, 1000),
)
def test_ragged_batches_match_plain_loops(episodes, discounts, seed):
    rewards, values = np.random.default_rng(seed).normal(size=(2, 3, 48)).astype(np.float32)
    mask, turn_end = np.zeros((2, 3, 48), bool)
    expected = np.zeros((5, 3, 48))
    for row, episode in enumerate(episodes):
        spans, cursor = [], 0
        for observed, generated in episode:
            cursor += observed + generated
            spans.append(slice(cursor - generated, cursor))
            mask[row, spans[-1]] = turn_end[row, cursor - 1] = True
        expected[0, row, mask[row]] = estimators.token_gae(
            rewards[row, mask[row]], values[row, mask[row]], *discounts[:2]
        )
        by_turn = [rewards[row, span] for span in spans], [values[row, span] for span in spans]
        expected[1, row, mask[row]] = estimators.bi_level_gae(*by_turn, *discounts)
        expected[2, row, mask[row]] = estimators.turn_gae(*by_turn, *discounts[2:])
        expected[3, row, mask[row]] = estimators.mixed_gae(*by_turn, *discounts)
        everything = rewards[row, :cursor], values[row, :cursor]
        expected[4, row, :cursor] = estimators.token_gae(*everything, *discounts[:2])

    arrays = np.where(mask, rewards, np.nan), np.where(mask, values, np.inf), mask
    results = [
        masked_gae(*arrays, *discounts[:2]),
        bi_level_gae(*arrays, turn_end, *discounts),
        turn_gae(*arrays, turn_end, *discounts[2:]),
        mixed_gae(*arrays, turn_end, *discounts),
        gae(rewards, values, mask, *discounts[:2]),
    ]
    have_returns = [mask, mask, turn_end, mask, mask]
    for (advantages, returns), wanted, valued in zip(results, expected, have_returns, strict=True):
        np.testing.assert_allclose(advantages, wanted * mask, atol=1e-4)
        np.testing.assert_allclose(returns, (wanted + values) * valued, atol=1e-4)


def test_a_reward_in_mid_turn_never_reaches_an_earlier_turn():
    rewards, zeros = np.array([[0, 0, 0, 5.0, 0]]), np.zeros((1, 5))
    advantages, _ = bi_level_gae(rewards, zeros, zeros + 1, np.array([[0, 1, 0, 0, 1]]), gamma=0.5)
    np.testing.assert_allclose(advantages, [[0, 0, 2.5, 5, 0]])


def test_plain_lists_are_accepted():
    assert masked_gae([[0, 1]], [[0, 0]], [[1, 1]], gamma=0.5)[0].tolist() == [[0.5, 1]]


def test_shapes_that_would_broadcast_are_refused():
    with pytest.raises(ValueError, match="one .batch, time. shape"):
        masked_gae(np.zeros((2, 4)), np.zeros((1, 4)), np.ones((2, 4)))
