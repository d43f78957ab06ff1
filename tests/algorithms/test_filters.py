import numpy as np
import pytest

from vagen_jax.algorithms import reward_variance, reward_variance_top_p

TOTALS = np.array([[0, 2], [5, 5], [0, 6], [1, 5], [0.3, 0.3]])  # Variances: 1, 0, 9, 4, 0.


@pytest.mark.parametrize(
    ("share", "kept"), [(0.01, [2]), (0.4, [2, 3]), (0.6, [0, 2, 3]), (1, [0, 1, 2, 3, 4])]
)
def test_top_k_keeps_the_groups_that_vary_most(share, kept):
    assert reward_variance(TOTALS, share).tolist() == [group in kept for group in range(5)]


@pytest.mark.parametrize(("share", "kept"), [(0.6, [2]), (0.9, [2, 3]), (1, [0, 2, 3])])
def test_top_p_keeps_the_fewest_that_hold_the_share_and_shrinks_the_step(share, kept):
    expected = [(group in kept) * (len(kept) / 5) ** 0.5 for group in range(5)]
    assert reward_variance_top_p(TOTALS, share) == pytest.approx(expected)


def test_top_p_keeps_everything_when_nothing_varies():
    assert reward_variance_top_p(np.full((3, 7), 0.1)).tolist() == [1, 1, 1]
