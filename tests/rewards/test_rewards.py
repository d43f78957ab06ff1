import itertools

import jax
import numpy as np
import pytest

from tests import tiny
from vagen_jax.config.presets import shipped
from vagen_jax.envs_host.registry import BENCHMARK_TASKS
from vagen_jax.evaluation.metrics import episode_metrics
from vagen_jax.judge.judges import Judge
from vagen_jax.judge.model.questions import Answer, Extraction
from vagen_jax.rewards.judging import add_rewards, start_judging
from vagen_jax.rewards.rules import with_shuffled_rewards
from vagen_jax.rewards.shaping import shaping_warning
from vagen_jax.rollout.device.record import record

WEIGHTS = (
    "env.format_reward=0.01",
    "judge.state_estimation_reward=0.02",
    "judge.transition_modeling_reward=0.04",
    "judge.score_base=0.25",
)
BEFORE = "box same row right, target same row right"
AFTER_UP = "box below right, target below right"


def judged(replies, *overrides):
    collector = tiny.collector(*WEIGHTS)
    trajectory = tiny.play_replies(collector, tiny.WIN_RIGHT, replies)
    return add_rewards(tiny.config(*WEIGHTS, *overrides), record(collector.dialogue, trajectory))


def batch_of(*episodes):
    played = [
        tiny.play_replies(tiny.collector(*WEIGHTS), tiny.WIN_RIGHT, each) for each in episodes
    ]
    trajectory = jax.tree.map(lambda *leaves: np.concatenate(leaves), *played)
    return record(tiny.collector(*WEIGHTS).dialogue, trajectory)


def test_the_observation_is_held_to_the_state_before_and_the_prediction_to_the_state_after():
    honest = judged([tiny.wm("up", BEFORE, AFTER_UP)])
    swapped = judged([tiny.wm("up", AFTER_UP, BEFORE)])
    assert honest.verdicts.f1[0, 0].tolist() == [1, 1]
    assert swapped.verdicts.f1[0, 0].tolist() == [0.5, 0.5]
    assert [part[0, 0] for part in honest.trajectory.rewards.components.values()] == pytest.approx(
        [0, 0.01, 0.02, 0.04, 0]
    )
    assert [part[0, 0] for part in swapped.trajectory.rewards.components.values()] == pytest.approx(
        [0, 0.01, 0.02 / 3, 0.04 / 3, 0]
    )


def test_a_malformed_reply_is_not_judged():
    result = judged([tiny.wm("up", BEFORE, AFTER_UP) + "!"])
    assert np.isnan(result.verdicts.f1).all()
    assert not result.trajectory.rewards.total.any()


def test_with_the_judge_off_accuracy_is_logged_and_nothing_is_paid():
    metrics = episode_metrics(judged([tiny.wm("up", AFTER_UP, AFTER_UP)], "judge.kind=none"))
    assert metrics["transition_modeling_f1"] == 1
    assert metrics["state_estimation_f1"] == pytest.approx(2.5 / 3)
    assert metrics["reward_state_estimation"] == metrics["reward_transition_modeling"] == 0


def test_a_win_is_paid_the_shaping_of_its_unplayed_turns():
    at_once = judged([tiny.wm("right", BEFORE, BEFORE)]).trajectory.rewards
    stalled = judged(
        [
            tiny.wm("up", BEFORE, AFTER_UP),
            tiny.wm("down", AFTER_UP, BEFORE),
            tiny.wm("right", BEFORE, BEFORE),
        ]
    ).trajectory.rewards
    assert at_once.unplayed_turns[0] == pytest.approx([0.14, 0, 0])
    assert not stalled.unplayed_turns.any()
    assert at_once.total.sum() == pytest.approx(stalled.total.sum()) == pytest.approx(1.21)


def test_a_missing_score_earns_the_mean_of_the_judged_and_stays_out_of_the_metrics():
    dialogue = tiny.collector(*WEIGHTS).dialogue
    readings = {
        "good": Answer("box same right\ntarget same right\nend"),
        "poor": Answer("box same right\nend"),
        "lost": Answer(None, "HTTP 500"),
    }
    flaky = Judge(Extraction(dialogue.env), lambda cases: [readings[c.text] for c in cases], 0)
    batch = batch_of(*([tiny.wm("right", text, "lost")] for text in readings))
    result = add_rewards(tiny.config(*WEIGHTS), batch, flaky)

    rewards, metrics = result.trajectory.rewards, episode_metrics(result)
    assert rewards.state_estimation[:, 0] == pytest.approx([0.02, 0.02 / 3, 0.04 / 3])
    assert not rewards.transition_modeling.any()
    assert metrics["state_estimation_score"] == 0.75
    assert (metrics["judge_failures"], metrics["judge_failure_rate"]) == (4, pytest.approx(4 / 6))
    assert not {"transition_modeling_score", "reward_transition_modeling"} & metrics.keys()


def test_a_description_that_makes_the_judge_ramble_earns_nothing():
    dialogue = tiny.collector(*WEIGHTS).dialogue
    readings = {"good": Answer("box same right\ntarget same right\nend"), "odd": Answer("Well...")}
    judging = Judge(Extraction(dialogue.env), lambda cases: [readings[c.text] for c in cases], 0)
    batch = batch_of(*([tiny.wm("right", text, "odd")] for text in readings))
    result = add_rewards(tiny.config(*WEIGHTS), batch, judging)
    assert result.verdicts.missing[:, 0, 0].tolist() == [False, True]
    assert result.trajectory.rewards.state_estimation[:, 0] == pytest.approx([0.02, 0])


def test_in_a_group_a_missing_score_earns_the_groups_mean():
    dialogue = tiny.collector(*WEIGHTS).dialogue
    readings = {
        "good": Answer("box same right\ntarget same right\nend"),
        "wrong": Answer("end"),
        "lost": Answer(None, "HTTP 500"),
    }
    flaky = Judge(Extraction(dialogue.env), lambda cases: [readings[c.text] for c in cases], 0)
    texts = "good", "lost", "wrong", "lost", "lost", "lost"
    batch = batch_of(*([tiny.wm("right", text, "lost")] for text in texts))
    paid = start_judging(tiny.config(*WEIGHTS), batch, flaky, 2)().trajectory.rewards
    assert paid.state_estimation[:, 0] == pytest.approx([0.02, 0.02, 0, 0, 0.01, 0.01])


def test_an_episodes_mean_pays_the_same_however_long_it_lasts():
    there_and_back = [tiny.wm("up", BEFORE, AFTER_UP), tiny.wm("down", AFTER_UP, BEFORE)]
    win = tiny.wm("right", BEFORE, BEFORE)
    for replies in ([win], [*there_and_back, win]):
        rewards = judged(replies, "judge.aggregation=episode_mean").trajectory.rewards
        assert rewards.state_estimation.sum() == pytest.approx(3 * 0.02)
        assert rewards.total.sum() == pytest.approx(1.21)


def test_credit_lands_on_the_token_that_closes_its_section():
    reply = tiny.wm("up", BEFORE, AFTER_UP)
    at_turn, at_section = (
        judged([reply], f"judge.credit_site={site}").trajectory
        for site in ("turn_end", "section_end")
    )
    ids, spell = at_turn.reply_ids(0, 0), tiny.collector(*WEIGHTS).dialogue.vocabulary.bytes_of

    def payments(trajectory):
        paid = np.asarray(trajectory.token_rewards)[0, 0]
        return np.flatnonzero(paid).tolist(), paid[paid != 0]

    assert payments(at_turn) == ([len(ids) - 1], pytest.approx([0.07]))
    (first, second, last), amounts = payments(at_section)
    assert [b"</observation>" in spell(ids[:end]) for end in (first, first + 1)] == [False, True]
    assert (second, last) == (len(ids) - 2, len(ids) - 1)
    assert amounts == pytest.approx([0.02, 0.04, 0.01])


def test_only_descriptions_that_are_both_common_and_wrong_are_penalised():
    wrong, other_wrong = "box above left, target left", "box below left"
    texts = [wrong, f"{wrong}.", "target left, box above left", *[BEFORE] * 3, other_wrong]
    batch = batch_of(*([tiny.wm("right", text, BEFORE)] for text in texts))
    config = tiny.config(*WEIGHTS, "judge.repetition_penalty=0.5", "judge.repetition_min_count=3")
    result = add_rewards(config, batch)
    paid = result.trajectory.rewards.state_estimation[:, 0]
    assert paid == pytest.approx([-0.01] * 3 + [0.02] * 3 + [0])
    assert episode_metrics(result)["repetition_rate"] == pytest.approx(3 / 14)


# The benchmark tasks pay by rules of their own.
OTHERS_REWARDS = *BENCHMARK_TASKS, "dataset", "craftax", "popgym", "xminigrid"


@pytest.mark.parametrize(
    "recipe", [name for name in shipped("recipes") if not name.startswith(OTHERS_REWARDS)]
)
def test_in_shipped_recipes_any_win_beats_any_loss_and_any_slower_win(recipe):
    config = tiny.config(recipe=recipe)
    turns, discount = config.rollout.max_turns, config.algorithm.gamma_turn
    discount = 1 if config.algorithm.uses_groups else discount
    most = (
        config.env.format_reward
        + config.judge.state_estimation_reward
        + config.judge.transition_modeling_reward
    )

    stages = 3 * getattr(config.env, "stage_reward", 0)

    def returns(played, won):
        ending = (
            won * discount ** (played - 1) * (config.env.success_reward + most * (turns - played))
        )
        ending += stages * (discount ** (played - 1) if won else 1)
        shapings = itertools.product((0, most), repeat=played)
        return [
            ending + sum(discount**t * paid for t, paid in enumerate(shaping))
            for shaping in shapings
        ]

    ranked = [returns(played, True) for played in range(1, turns + 1)] + [returns(turns, False)]
    if config.algorithm.uses_groups:  # Nothing is discounted, so wins tie.
        ranked = [sum(ranked[:-1], []), ranked[-1]]
    assert round(most * turns, 9) <= 0.3
    assert all(min(better) > max(worse) for better, worse in itertools.pairwise(ranked))
    assert shaping_warning(config) is None


@pytest.mark.parametrize(
    ("overrides", "warning"),
    [
        (["env.format_reward=0.5"], "a lost episode can return"),
        (["judge.repetition_penalty=4"], "a lost episode can return"),
        (["algorithm.estimator=masked_gae", "algorithm.gamma=0.9"], "a lost episode can return"),
        (["algorithm.pay_unplayed_turns=false", "algorithm.gamma_turn=1"], "putting off a win"),
    ],
)
def test_shaping_that_can_beat_winning_draws_a_warning(overrides, warning):
    assert warning in shaping_warning(tiny.config(*overrides))


@pytest.mark.parametrize("stage_reward", [0.1, 0.3, 0.38, 0.4, 1])
def test_the_warning_counts_the_stages_of_a_win_and_of_a_loss(stage_reward):
    config = tiny.config(f"env.stage_reward={stage_reward}", recipe="primitive_skill")
    slowest_win = 0.8**2 * (1 + 3 * stage_reward)
    best_loss = 3 * stage_reward + (0.01 + 2 * 0.04) * (1 + 0.8 + 0.8**2)
    assert (shaping_warning(config) is None) == (slowest_win > best_loss)


def test_shuffled_rewards_say_nothing_about_who_won():
    won, lost = (judged([tiny.wm(move)]).trajectory for move in ("right", "up"))
    batch = jax.tree.map(lambda a, b: np.concatenate([a, b] * 500), won, lost)
    rewards = with_shuffled_rewards(batch, np.random.default_rng(0)).rewards.total
    assert not rewards[~batch.played].any()
    assert rewards[batch.played].std() == pytest.approx(
        batch.rewards.total[batch.played].std(), rel=1e-3
    )
    assert abs(rewards[batch.success].sum(1).mean() - rewards[~batch.success].sum(1).mean()) < 0.1
