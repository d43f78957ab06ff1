"""EnvRL's examples: their words, their pictures and their shapes."""

from contextlib import closing
from dataclasses import replace

import jax
import numpy as np
import pytest

from tests import tiny
from tests.references import contexts
from vagen_jax.collectors.host import HostCollector
from vagen_jax.config.schema import Config
from vagen_jax.rollout.device.record import record
from vagen_jax.rollout.trajectory import Extent
from vagen_jax.training.learner.envrl import Transitions
from vagen_jax.training.learner.packing import pack_episodes

pytestmark = pytest.mark.slow

ENVRL = "envrl.enabled=true", "envrl.history=1"
SMALL_3D = "env.resolution=32", "rollout.max_reply_tokens=200", "rollout.max_turns=3"


def at_random(collector, count=4):
    seeds = tiny.seeds(count)
    return collector.scripted_player("random")(collector.training_levels(seeds), seeds)


def packed(collector, batch):
    return Transitions.of(collector.config, collector.dialogue).pack(batch)


def examples(collector, batch):
    """For each played turn and task: the question's ids, its frames, and the answer's ids."""
    tasks, dialogue, found = packed(collector, batch), collector.dialogue, []
    for episode, turn in np.argwhere(batch.trajectory.played):
        for task in tasks:
            own = jax.tree.map(lambda leaf, at=(episode, turn): leaf[at], task)
            question = [*own.prefix, *own.ids[: own.slots[0, 0]]]
            count = question.count(dialogue.image_token_id) // max(dialogue.frame_tokens, 1)
            frames = [batch.histories[episode].frames[at] for at in own.row_frames[0, :count]]
            found.append((question, frames, own.labels[own.mask].tolist()))
    return found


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
    writer = Transitions.of(device.config, device.dialogue)
    for collector, batch in ((device, on_device), (host, on_host)):
        for index, task in enumerate(packed(collector, batch)):
            widths = task.ids.shape[-1], task.labels.shape[-1], task.row_frames.shape[-1]
            assert widths == writer.usual_widths(index)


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


@pytest.mark.parametrize("with_next_frames", [False, True])
def test_an_episodes_length_bucket_holds_every_frame_that_it_shows(with_next_frames):
    """A separate critic reads the same buckets as the actor, but none of EnvRL's examples."""
    won = tiny.play_replies(tiny.collector(), tiny.WIN_RIGHT, [tiny.wm("right")])
    # As the host driver lays out an episode whose first observation has two pictures.
    counts = zip(won.layout.extents, (1, 2, 2), (3, 4, 4), strict=True)
    extents = tuple(Extent(*extent[:3], read, shown) for extent, read, shown in counts)
    until = np.array([[2, 3, 3, 3]])
    sequences = pack_episodes(
        replace(won, layout=replace(won.layout, extents=extents), frames_until=until),
        with_next_frames,
    )
    assert sequences.layout.extents[sequences.turns[0] - 1].frames >= 2 + with_next_frames
