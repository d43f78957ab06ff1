"""Observations of any length and number of images, against transformers and PyTorch."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import torch

from tests import tiny, toys
from tests.references import hosted
from tests.references.ppo import Model
from tests.training.test_gradients import assert_gradients_match
from vagen_jax.collectors.host import HostCollector
from vagen_jax.config.schema import Config
from vagen_jax.rollout.record.batch import Targets
from vagen_jax.training.learner.losses import LossWeights
from vagen_jax.training.step import training_data

pytestmark = pytest.mark.slow

BROKEN, FAULT, EPISODES = 3, 5, 8


def collector_with(**groups):
    config = {"images": 3, "faults": {str(FAULT): "disconnects", str(BROKEN): "raises"}}
    keys = {
        "env": {"name": toys.FAULTY, "config": config},
        "host": {"isolation": "thread", "image_size": [32, 48]},
        "mesh": {"data": 1},
        "rollout": {"max_reply_tokens": 8},
        "train": {"batch_size": EPISODES, "microbatch_size": 1, "length_buckets": 2},
    }
    return closing(HostCollector.prepare(Config.parse(keys | groups), tiny.model()))


@pytest.mark.parametrize(
    "groups",
    [
        {},
        pytest.param(
            {
                "harness": {"name": "no_concat", "window": 1},
                "envrl": {"enabled": True, "history": 1},
                "rollout": {"max_reply_tokens": 8, "episodes_at_once": 2},
            },
            marks=pytest.mark.full,
        ),
    ],
    ids=["concat", "a window, EnvRL, chunks"],
)
def test_log_probs_and_every_gradient_match_pytorch(groups):
    with collector_with(**groups) as collector:
        policy, seeds = tiny.policy(collector), tiny.seeds(EPISODES)
        tasks = [
            task._replace(seed=seed, max_turns=turns, max_reply_tokens=[3, None][seed % 2])
            for seed, (task, turns) in enumerate(
                zip(collector.training_levels(seeds), [3, 1, 1, 3, 3, 3, 1, 2], strict=True)
            )
        ]
        batch = collector.rollout(policy, tasks, seeds)
    trajectory, episodes = batch.trajectory, batch.histories
    assert {len(view.frames) for each in episodes for view in each.views} == {0, 1, 2, 3}
    assert trajectory.reply.length[::2].max() == 3 < trajectory.reply.length.max()
    assert list(np.flatnonzero(~trajectory.counted)) == [FAULT]
    assert (episodes[BROKEN].stop.name, len(episodes[BROKEN].turns)) == ("BROKEN", 2)

    model, surprises = Model(collector, policy), []
    for index, episode in enumerate(episodes):
        for turn, said in enumerate(hosted.replies_in_context(collector, episode)):
            surprises.append(model.surprises(*said))
            sampled = trajectory.reply.logprobs[index, turn, : len(said[-1])]
            np.testing.assert_allclose(sampled, -surprises[-1].detach(), atol=1e-4)
    expected, shares = torch.cat(surprises).mean(), (0.3, 0.7)
    for is_inverse, share in enumerate(shares if collector.config.envrl.enabled else ()):
        examples = (e for each in episodes for e in hosted.transitions(collector, each, is_inverse))
        expected += share * torch.cat([model.surprises(*each) for each in examples]).mean()
    expected.backward()

    targets = Targets.supervised(trajectory.loss_mask)
    targets = targets._replace(sampled_logprobs=trajectory.generated.logprobs)
    data = training_data(collector.config, replace(batch, targets=targets))
    assert len(tiny.learner(collector).microbatches(data)) > 1
    weights = LossWeights(sft=1.0, transitions=shares)
    gradients, metrics = tiny.gradients(tiny.learner(collector), policy, data, weights)
    assert metrics["logprob_gap"] < 1e-4
    assert float(metrics["loss"]) == pytest.approx(expected.item(), abs=2e-5)
    gradients = {name: each for name, each in gradients.items() if "value_head" not in name}
    assert_gradients_match(collector, gradients, model, expected_names=".")
