"""EnvRL's examples: their words, their pictures and their shapes."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from tests import tiny
from tests.references import contexts
from vagen_jax.collectors.host import HostCollector
from vagen_jax.config.schema import Config
from vagen_jax.rollout.device.record import record
from vagen_jax.training.learner.data import TrainingData
from vagen_jax.training.learner.envrl import Transitions

pytestmark = pytest.mark.slow

ENVRL = "envrl.enabled=true", "envrl.history=1"
SMALL_3D = "env.resolution=32", "rollout.max_reply_tokens=200", "rollout.max_turns=3"


def at_random(collector, count=4):
    seeds = tiny.seeds(count)
    return collector.scripted_player("random")(collector.training_levels(seeds), seeds)


def packed(collector, batch):
    episodes = TrainingData.of_episodes(batch.trajectory).select([])
    return Transitions.of(collector.config, collector.dialogue).added_to(episodes, batch)


def examples(collector, batch):
    """For each played turn and task: the question's ids, its frames, and the answer's ids."""
    found = [
        (
            each.ids[: each.scored[0]].tolist(),
            [batch.histories[each.episode].frames[at] for at in each.frames],
            each.ids[each.scored].tolist(),
        )
        for each in packed(collector, batch).conversations
    ]
    turns = batch.trajectory.played.sum()
    return [each for pair in zip(found[:turns], found[turns:], strict=True) for each in pair]


@pytest.mark.parametrize(
    ("recipe", "keys"),
    [
        ("sokoban", ()),
        ("frozenlake", ("env.render_mode=text",)),
        pytest.param("navigation", SMALL_3D, marks=pytest.mark.full),
        pytest.param("primitive_skill", SMALL_3D, marks=pytest.mark.full),
    ],
)
def test_a_games_examples_are_the_same_under_both_drivers(recipe, keys):
    device = tiny.collector(*ENVRL, *keys, "train.batch_size=4", recipe=recipe)
    config = tiny.variant(device, "host.enabled=true", "host.isolation=thread").config
    with closing(HostCollector.prepare(config, tiny.model())) as host:
        on_device, on_host = at_random(device), at_random(host)
    assert on_device.trajectory.played[:, 2].any()
    np.testing.assert_equal(examples(host, on_host), examples(device, on_device))

    # Their shapes do not depend on the batch, so nothing is compiled again.
    usual = Transitions.of(device.config, device.dialogue).usual_bounds()
    for collector, batch in ((device, on_device), (host, on_host)):
        own = TrainingData.of_episodes(batch.trajectory).bounds
        assert packed(collector, batch).bounds == own.plus(usual)


@pytest.mark.parametrize("mode", ["vision", "text"])
def test_the_examples_are_those_of_the_chat_template(mode):
    collector = tiny.collector(*ENVRL, f"env.render_mode={mode}")
    replies = [tiny.wm("right,down"), "oh", tiny.wm("up")]
    trajectory = tiny.play_replies(collector, tiny.WIN_IN_FOUR, replies)
    expected = [e for n in range(3) for e in contexts.transitions(collector, trajectory, 0, n)]
    np.testing.assert_equal(examples(collector, record(collector.dialogue, trajectory)), expected)


@pytest.mark.full
def test_arguments_are_clipped_to_the_action_space():
    collector = tiny.collector(*ENVRL, *SMALL_3D, "train.batch_size=4", recipe="primitive_skill")
    trajectory, env = at_random(collector).trajectory, collector.dialogue.env
    wild = replace(trajectory, arguments=np.full_like(trajectory.arguments, 99_999))
    *_, answer = examples(collector, record(collector.dialogue, wild))[1]
    x, y, z = env.action_space().high[1:4]
    text = collector.dialogue.vocabulary.text_of(answer)
    assert text.startswith(f"<action> {env.action_names[trajectory.actions[0, 0, 0]]} {x} {y} {z}")
    assert "99999" not in text


@pytest.mark.parametrize(
    ("other", "has_one_goal"), [("PlaceTwoCube", True), ("StackThreeCube", False)]
)
def test_one_tasks_goal_does_not_open_the_examples_of_another(other, has_one_goal):
    collector = tiny.collector(*ENVRL, *SMALL_3D, "train.batch_size=4", recipe="primitive_skill")
    mix = [
        {"name": "primitive_skill", "n_envs": 2, "config": {"env_id": task}}
        for task in ("PlaceTwoCube", other)
    ]
    config = Config.parse(collector.config.model_dump() | {"data": {"train": mix}})
    assert (Transitions.of(config, collector.dialogue).game is not None) == has_one_goal
