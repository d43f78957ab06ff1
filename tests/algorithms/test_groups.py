import statistics

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from vagen_jax.algorithms import grpo


@settings(max_examples=30)
@given(arrays(np.float32, (6, 4), elements=st.integers(-3, 3)), arrays(bool, (6, 4)))
def test_each_token_gets_its_episodes_standard_score(rewards, mask):
    totals = [sum(map(float, row[kept])) for row, kept in zip(rewards, mask, strict=True)]
    advantages = grpo(np.where(mask, rewards, np.nan), mask, group_size=3)
    for row, total in enumerate(totals):
        group = totals[row - row % 3 :][:3]
        score = (total - statistics.mean(group)) / (statistics.stdev(group) or 1)
        np.testing.assert_allclose(advantages[row], score * mask[row], atol=1e-4)


def test_totals_that_differ_only_by_rounding_give_exactly_zero():
    rewards = np.diag(np.nextafter(np.float32(10.27), np.float32([0, 10.27, 20])))
    assert not np.any(grpo(rewards, np.ones((3, 3), bool), group_size=3))
