"""A policy that repeats itself must not stall the exact judge."""

import time

import pytest

from vagen_jax.envs_jax import build, config_class
from vagen_jax.judge.games import facts_of


@pytest.mark.parametrize(
    ("name", "repeated"),
    [
        ("sokoban", "("),
        ("sokoban", "my "),
        ("sokoban", "left of the box "),
        ("sokoban", "i will reach the goal and "),
        ("navigation", "lamp and "),
        ("primitive_skill", "red not (1, 2, 3), "),
    ],
)
def test_reading_takes_time_in_proportion_to_the_text(name, repeated):
    facts = facts_of(build(config_class(name)()))

    def seconds(length):
        """The best of three different texts, since readings are cached."""
        times = []
        for extra in range(3):
            start = time.thread_time()
            facts.read(repeated * (length // len(repeated) + extra) + " box")
            times.append(time.thread_time() - start)
        return min(times)

    # Forty times the text would take 1,600 times as long in quadratic time.
    assert seconds(16000) < 120 * seconds(400)
