"""Dynamic sampling, against the groups that each try plays."""

from functools import partial

import numpy as np
import pytest

from tests import tiny
from tests.commands import SMALL_RUN
from vagen_jax import InputError, Trainer, load_config
from vagen_jax.rollout.sampling.keys import Phase

pytestmark = pytest.mark.slow

KEYS = *SMALL_RUN[2:], "algorithm.estimator=grpo", "algorithm.group_size=2", "env.format_reward=0"


def trainer(*keys):
    return Trainer(load_config("frozenlake", *KEYS, "filter.dynamic_sampling=true", *keys))


def groups(batch):
    played = [(e.success, *((t.reply, t.images[0].tobytes()) for t in e.turns)) for e in batch]
    return list(zip(played[::2], played[1::2], strict=True))


@pytest.mark.parametrize(
    "driver", [[], pytest.param(["host.enabled=true"], marks=pytest.mark.full)]
)
def test_tied_groups_give_way_to_the_first_varied_ones_of_later_tries(driver, compilations):
    with trainer("filter.max_tries=64", *driver) as own:
        collector = own._collector
        player = partial(collector.rollout, own.state.actor.policy)
        collect = partial(collector.collect, player, Phase.TRAINING, 1, 8, 2)
        first = collect()
        compilations.clear()
        batch = own.rollout()
        assert driver or not compilations
        tries = [collect(attempt) for attempt in range(1, batch.sampling["tries"])]
        metrics = own.update(batch := own.advantages(own.score(batch)))
    assert np.all(abs(batch.targets.advantages).max(axis=(1, 2)) > 0)
    varied = [(a, b) for each in (first, *tries) for a, b in groups(each) if a[0] != b[0]]
    assert tries
    assert sorted(groups(batch)) == sorted(varied[:4])
    assert metrics["train/success"] == first.trajectory.success.mean()
    assert (metrics["train/tied_share"], metrics["train/logprob_gap"] < 1e-4) == (0, True)


def test_the_tries_are_bounded():
    with trainer("filter.max_tries=2") as own:
        batch = own.rollout()
    tied = [a[0] == b[0] for a, b in groups(batch)]
    assert (len(batch), batch.sampling["tries"]) == (8, 2)
    assert batch.sampling["tied_share"] == np.mean(tied) > 0


def test_groups_of_one_are_refused():
    with pytest.raises(InputError, match="dynamic sampling compares"):
        tiny.config("filter.dynamic_sampling=true", "algorithm.group_size=1")
