"""What a whole step does beyond its parts."""

import jax
import numpy as np
import pytest

from tests import tiny
from vagen_jax.errors import InputError
from vagen_jax.rollout.device.sampler import slots_computed
from vagen_jax.rollout.record.batch import Baselines
from vagen_jax.training.advantages import make_targets
from vagen_jax.training.learner.losses import LossWeights
from vagen_jax.training.step import train_step


def test_grpo_plays_groups_on_one_level_and_favours_their_best_episodes():
    grpo = "algorithm.estimator=grpo", "algorithm.group_size=4", "algorithm.entropy_coef=0"
    collector = tiny.constrained_collector(
        *grpo, "train.optimiser=adamw", "train.learning_rate=1e-4"
    )
    state, metrics, batch = train_step(
        collector, tiny.first_state(collector, tiny.policy(collector)), step=1
    )
    played = batch.trajectory
    walls = played.states.walls[:, 0].reshape(4, 4, -1)
    assert (walls == walls[:, :1]).all()
    assert len(np.unique(walls[:, 0], axis=0)) == 4
    assert len(np.unique(played.ids, axis=0)) == 16

    assert "train/value_loss" not in metrics
    np.testing.assert_array_equal(
        state.actor.policy.value_head.kernel[...], tiny.policy(collector).value_head.kernel[...]
    )
    totals = played.token_rewards.sum(axis=(1, 2)).reshape(4, 4)
    change = tiny.scores(collector, state.actor.policy, played).logprobs - played.reply.logprobs
    gains = (totals - totals.mean(axis=1, keepdims=True)).ravel()
    assert np.corrcoef(gains, change.sum(axis=(1, 2)))[0, 1] > 0.3


def test_grpo_keeps_the_kl_out_of_the_advantages():
    config = tiny.config("algorithm.estimator=grpo", "algorithm.kl_coef=0.001")
    won = tiny.play_replies(tiny.collector(), tiny.WIN_RIGHT, [tiny.wm("right")])
    tied = jax.tree.map(lambda leaf: leaf.repeat(8, axis=0), won)
    noise = np.random.default_rng(0).normal(size=(3, *tied.reply.values.shape))
    assert not make_targets(
        config, tiny.collector().dialogue, tied, Baselines(*noise)
    ).advantages.any()
    assert LossWeights.of(config).kl == 0.001


@pytest.mark.parametrize("key", ["train.batch_size=12", "model.critic=separate"])
def test_grpo_refuses_broken_groups_and_a_critic(key):
    with pytest.raises(InputError, match=key.partition("=")[0]):
        tiny.config("algorithm.estimator=grpo", key)


@pytest.mark.parametrize(("keys", "turns_read"), [((), 3), (("rollout.episodes_at_once=8",), 1)])
def test_a_rollouts_padding_counts_the_slots_that_hold_no_token(keys, turns_read):
    collector = tiny.collector(*keys)
    won = tiny.play_replies(tiny.collector(), tiny.WIN_RIGHT, [tiny.wm("right")])
    trajectory = jax.tree.map(lambda leaf: leaf.repeat(16, axis=0), won)
    widest_prompt = collector.dialogue.turn_tokens - collector.config.rollout.max_reply_tokens
    said = won.reply.length.sum()
    read = len(tiny.row(collector, won, 0)) - len(collector.dialogue.prefix) - said
    assert slots_computed(collector.dialogue, trajectory, shards=1) == {
        "prefill": (16 * turns_read * widest_prompt, 16 * read),
        "decoding": (16 * said, 16 * said),
    }
