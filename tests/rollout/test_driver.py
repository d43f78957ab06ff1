"""Turns, limits and the rollout's own rewards, with replies written out."""

import numpy as np
import pytest

from tests import tiny
from vagen_jax.rollout.device.record import check_trajectory
from vagen_jax.rollout.trajectory import Stop

UP, DOWN, LEFT, RIGHT = range(4)
FORMAT_REWARD = tiny.config().env.format_reward


@pytest.mark.parametrize(
    ("reply", "actions", "valid", "paid"),
    [
        (tiny.wm("right,down"), [RIGHT, DOWN], True, True),
        (tiny.wm("up,left"), [UP, LEFT], True, False),
        (tiny.wm("right,x,down"), [RIGHT], False, False),
        (tiny.wm("right") + ".", [RIGHT], False, False),
        ("<answer>right</answer>", [RIGHT], False, False),
        ("right", [], False, False),
    ],
    ids=["valid", "into walls", "unknown action", "stray text", "sections missing", "no answer"],
)
def test_the_format_reward_needs_a_wholly_valid_reply_that_does_something(
    reply, actions, valid, paid
):
    lenient = tiny.play_replies(tiny.collector(), tiny.WIN_IN_FOUR, [reply])
    strict = tiny.play_replies(tiny.collector("env.strict_format=true"), tiny.WIN_IN_FOUR, [reply])
    assert [a for a in lenient.actions[0, 0] if a >= 0] == actions
    assert [a for a in strict.actions[0, 0] if a >= 0] == (actions if valid else [])
    assert lenient.format_valid[0, 0] == valid
    assert lenient.rewards.format[0, 0] == pytest.approx(paid * FORMAT_REWARD)


def test_a_reply_with_no_stop_token_acts_but_is_not_valid():
    collector = tiny.collector()
    trajectory = tiny.play_replies(
        collector, tiny.WIN_RIGHT, [collector.dialogue.vocabulary.encode(tiny.wm("right"))]
    )
    assert trajectory.success[0]
    assert not trajectory.format_valid.any()


def test_a_win_ends_the_turn_and_freezes_the_episode():
    trajectory = tiny.play_replies(tiny.collector(), tiny.WIN_RIGHT, [tiny.wm("right,right,up")])
    assert trajectory.actions[0].tolist() == [[RIGHT, -1, -1], [-1] * 3, [-1] * 3]
    assert trajectory.rewards.task.tolist() == [[1, 0, 0]]
    assert trajectory.played.tolist() == [[True, False, False]]
    assert trajectory.turn_end.sum() == 1
    assert trajectory.states.time.tolist() == [[0, 1, 1, 1]]


def test_losing_and_running_out_of_turns_or_steps_are_told_apart():
    collector = tiny.collector("env.max_steps=4")
    assert tiny.play_replies(collector, tiny.WIN_IN_FOUR, [tiny.wm("up")]).stop == Stop.TURN_LIMIT
    out_of_steps = tiny.play_replies(collector, tiny.WIN_IN_FOUR, [tiny.wm("up,up,up")])
    assert out_of_steps.stop == Stop.STEP_LIMIT
    assert (out_of_steps.actions >= 0).sum() == 4

    lake = tiny.DeviceCollector.prepare(
        tiny.config("env.desc=[SH,FG]", recipe="frozenlake"), tiny.model()
    )
    fell = tiny.play_replies(lake, ["SH", "FG"], [tiny.wm("right,down")])
    assert fell.stop == Stop.FAILURE
    assert lake.dialogue.env.render_text(fell.state_at(0, 1)) == " _ X\n _ G"


def test_a_context_limit_anywhere_drops_only_whole_turns():
    collector = tiny.collector()
    dialogue, replies = (
        collector.dialogue,
        [tiny.wm("right"), tiny.wm("right,down"), tiny.wm("down")],
    )
    whole = tiny.play_replies(collector, tiny.WIN_IN_FOUR, replies)
    assert whole.success[0]
    needed = len(dialogue.prefix) + whole.reply_start[0] + collector.config.rollout.max_reply_tokens

    for limit in range(needed[0], dialogue.context_tokens + 1):
        cut = tiny.play_replies(collector, tiny.WIN_IN_FOUR, replies, limit)
        check_trajectory(dialogue, cut)
        played, row = needed <= limit, tiny.row(collector, cut, 0)
        assert cut.played[0].tolist() == played.tolist()
        assert len(row) <= limit
        assert row == tiny.row(collector, whole, 0)[: len(row)]
        assert cut.stop == (Stop.SUCCESS if played.all() else Stop.CONTEXT_LIMIT)
        trained = (cut.turn_end & cut.advantage_mask).sum(axis=-1) * cut.rewards.total
        np.testing.assert_array_equal(trained, whole.rewards.total * played)
        np.testing.assert_array_equal(trained, cut.rewards.total)
