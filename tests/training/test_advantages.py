"""From recorded episodes to advantages: the wiring round the estimators."""

import jax
import numpy as np
import pytest
import torch

from tests import tiny
from tests.references import contexts, estimators, groups, ppo
from vagen_jax.evaluation.metrics import episode_metrics
from vagen_jax.rollout.record.batch import Baselines
from vagen_jax.training.advantages import make_targets

WIN = [tiny.wm("right,right"), tiny.wm("down"), tiny.wm("down")]
RATES = "algorithm.lam=0.9", "algorithm.gamma_turn=0.5", "algorithm.lam_turn=0.7"


def judged(collector, episodes, board=tiny.WIN_IN_FOUR):
    played = [tiny.play_replies(collector, board, replies) for replies in episodes]
    return tiny.judged(collector, jax.tree.map(lambda *x: np.concatenate(x), *played))


def targets(collector, trajectory, values=0.0):
    by_token = np.zeros(trajectory.advantage_mask.shape, np.float32)
    by_token[trajectory.advantage_mask] = values
    return make_targets(
        collector.config,
        collector.dialogue,
        trajectory,
        Baselines(0 * by_token, by_token, 0 * by_token),
    )


@pytest.mark.parametrize(
    "estimator", ["masked_gae", "bi_level_gae", "turn_gae", "mixed_gae", "grpo", "gigpo"]
)
def test_the_same_tokens_get_the_same_advantages_however_they_are_cut_into_rows(estimator):
    results, no_concat = [], "harness.name=no_concat"
    for harness in [(), (no_concat,), (no_concat, "harness.window=1")]:
        keys = f"algorithm.estimator={estimator}", "algorithm.group_size=2", *RATES
        collector = tiny.variant(tiny.collector(*harness), *keys)
        trajectory = judged(collector, [WIN, [tiny.wm("down"), "oh"]]).trajectory
        mask = trajectory.advantage_mask
        result = targets(collector, trajectory, np.random.default_rng(0).normal(size=mask.sum()))
        results.append([result.advantages[mask], result.returns[mask]])
    assert np.std(results[0][0]) > 0.5
    np.testing.assert_allclose(results[1:], results[:1] * 2, atol=1e-5)


@pytest.mark.parametrize("estimator", ["masked_gae", "bi_level_gae", "turn_gae", "mixed_gae"])
def test_rows_cut_at_a_summary_get_the_returns_of_one_flat_sequence(estimator):
    collector = tiny.variant(
        tiny.collector(*tiny.COMPACT, "env.format_reward=0"),
        f"algorithm.estimator={estimator}",
        *RATES,
    )
    trajectory, generator = judged(collector, [WIN]).trajectory, np.random.default_rng(0)
    lengths = (trajectory.summary.length + trajectory.reply.length)[0]
    assert trajectory.summary.length.any()
    values = [generator.normal(size=length).tolist() for length in lengths]
    rewards = [
        [0] * (n - 1) + [paid] for n, paid in zip(lengths, trajectory.rewards.total[0], strict=True)
    ]
    expected = np.add(ppo.estimate(collector.config.algorithm, rewards, values), sum(values, []))
    result, mask = targets(collector, trajectory, sum(values, [])), trajectory.advantage_mask
    np.testing.assert_allclose(
        result.returns[mask], expected * result.value_weights[mask], atol=1e-4
    )
    assert result.value_weights.sum() == (3 if estimator == "turn_gae" else lengths.sum())


@pytest.mark.parametrize("estimator", ["bi_level_gae", "mixed_gae"])
def test_a_summary_belongs_to_the_next_turn_and_takes_no_turn_discount(estimator):
    keys = "algorithm.gamma_turn=0.5", "algorithm.mix=1", "judge.kind=none", "env.format_reward=0"
    collector = tiny.variant(
        tiny.collector(*tiny.COMPACT, keys[-1]), f"algorithm.estimator={estimator}", *keys
    )
    trajectory = judged(collector, [WIN]).trajectory
    assert (trajectory.summary.length[0] > 0).tolist() == [False, False, True]
    returns, mask = targets(collector, trajectory).returns[0], trajectory.advantage_mask[0]
    assert [set(returns[turn][mask[turn]]) for turn in range(3)] == [{0.25}, {0.5}, {1}]
    assert mask[2].sum() == trajectory.summary.length[0, 2] + trajectory.reply.length[0, 2]


@pytest.mark.parametrize("estimator", ["masked_gae", "turn_gae", "mixed_gae"])
def test_every_tokens_kl_is_charged(estimator):
    keys = f"algorithm.estimator={estimator}", "algorithm.kl_coef=0.5", "algorithm.gamma_turn=1"
    collector = tiny.variant(tiny.collector(), *keys)
    trajectory = judged(collector, [WIN]).trajectory
    mask = trajectory.advantage_mask
    drift = np.random.default_rng(0).random(mask.shape, np.float32)
    result = make_targets(
        collector.config, collector.dialogue, trajectory, Baselines(drift, 0 * drift, 0 * drift)
    )
    first_return = result.returns[result.value_weights > 0][0]
    expected = trajectory.rewards.total.sum() - 0.5 * drift[mask].sum()
    assert first_return == pytest.approx(expected, rel=1e-5)


def test_unmasked_gae_runs_over_the_values_of_observations():
    collector = tiny.variant(
        tiny.collector(), "algorithm.estimator=gae", "algorithm.gamma=0.99", *RATES
    )
    trajectory, policy = judged(collector, [WIN]).trajectory, tiny.policy(collector)
    sayings = contexts.sayings(collector, trajectory, 0)
    ids = sayings[-1].context + sayings[-1].ids
    with torch.no_grad():
        values = np.r_[0, ppo.Model(collector, policy).values(ids, sayings[-1].frames).numpy()[:-1]]
    rewards, generated = np.zeros(len(ids)), []
    for said in sayings:
        generated += range(len(said.context), len(said.context) + len(said.ids))
        rewards[generated[-1]] = trajectory.rewards.total[0, said.turn]
    expected = (estimators.token_gae(rewards, values, 0.99, 0.9) + values)[generated]
    returns = tiny.targets(collector, policy, None, trajectory).returns
    np.testing.assert_allclose(returns[trajectory.advantage_mask], expected, atol=1e-4)


def test_the_answer_alone_can_be_learnt_and_a_malformed_reply_stays_whole():
    collector = tiny.variant(tiny.collector(), "algorithm.section_weights={answer: 1, rest: 0}")
    trajectory = judged(collector, [[tiny.wm("down,up"), "<answer>up"]]).trajectory
    learnt = targets(collector, trajectory).policy_weights[0] * trajectory.loss_mask[0] > 0
    texts = [
        collector.model.spec.tokenizer.decode(trajectory.reply.ids[0, t][learnt[t]]) for t in (0, 1)
    ]
    # Nano has one token for those two tags.
    assert texts == ["down,up</answer><prediction>", "<answer>up<|im_end|>"]


@pytest.mark.parametrize("estimator", ["gigpo", "grpo_mr"])
@pytest.mark.parametrize("harness", ["concat", "no_concat"])
def test_tagged_episodes_from_text_to_advantages(estimator, harness):
    episodes = [  # Tag, moves, and the reward for the reasoning.
        [("planning", "right,right", 1), ("monitor", "down", 0), ("explore", "down", 1)],
        [("planning", "up", 0), ("reflection", "right,right", 1), ("explore", "left,left", 0)],
        [(None, "", 0), ("explore", "up", 0), ("reflection", "up", 0)],
        [("explore", "right", 1), ("explore", "right,down,down", 1)],
    ]
    keys = f"algorithm.estimator={estimator}", "algorithm.group_size=4", "env.format_reward=0"
    collector = tiny.variant(
        tiny.collector(
            "env.prompt_format=rlvmr",
            "rollout.max_reply_tokens=40",
            f"harness.name={harness}",
            keys[-1],
        ),
        *keys,
    )
    texts = [
        [f"<{t}>a</{t}><action>{a}</action>" if t else "oh" for t, a, _ in e] for e in episodes
    ]
    result = judged(collector, texts)
    trajectory, env = result.trajectory, collector.dialogue.env
    turns = [
        groups.Turn(
            0,
            e,
            float(e in (0, 3) and t == len(episode) - 1),
            -0.1 * (tag is None),
            env.to_text(trajectory.state_at(e, t)),
            tag,
            float(meta),
        )
        for e, episode in enumerate(episodes)
        for t, (tag, _, meta) in enumerate(episode)
    ]
    options = 1.0, True, False
    expected = (
        groups.gigpo(turns, 0.8, *options)
        if estimator == "gigpo"
        else groups.grpo_mr(turns, *options)
    )
    advantages = targets(collector, trajectory).advantages[..., 0][trajectory.played]
    np.testing.assert_allclose(advantages, expected, atol=1e-4)

    metrics = episode_metrics(result)
    assert metrics["invalid_action_rate"] == pytest.approx(4 / 16)
    assert metrics["repeated_action_rate"] == pytest.approx(1 / 11)
