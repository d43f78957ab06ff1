"""Packed rows hold every conversation whole, and conversations cannot see each other."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import pretrained, tiny
from vagen_jax.collectors.device import DeviceCollector
from vagen_jax.config.resolve import resolve
from vagen_jax.rollout.trajectory import Layout
from vagen_jax.training.learner.data import Bounds, Example, TrainingData
from vagen_jax.training.learner.losses import LossWeights
from vagen_jax.training.learner.packing import Packer
from vagen_jax.training.learner.shapes import Shape, row_shapes

IMAGE, PREFIX = 9, [7, 8]
SHAPES = Shape(12, 6, 2, False), Shape(24, 12, 6, False)
# Few kinds of token and of picture, so that many conversations begin alike.
PARTS = st.lists(st.sampled_from([1, 2, "A", "B", "C"]), max_size=6)


def data_of(written):
    """Each conversation is words and pictures, of two tokens each. Its words are taught."""
    examples, frames = [], np.zeros((len(written), 6, 1), np.uint8)
    for episode, parts in enumerate(written):
        pictures = [ord(part) for part in parts if isinstance(part, str)]
        ids = [n for part in parts for n in ([IMAGE] * 2 if isinstance(part, str) else [part])]
        ids, frames[episode, : len(pictures), 0] = [*PREFIX, *ids, 3], pictures
        taught = [place for place, token in enumerate(ids) if token < 4]
        examples.append(Example(ids, taught, range(len(pictures))))
    return TrainingData.of_examples(examples, Bounds(2, 13, 15), Layout(13, ((1, 2),)), frames)


def seen_from(rows, row, slot):
    """What a slot sees by the mask alone, with each image token as its picture and its place."""
    return [
        (chr(rows.frames[row, image // 2, 0]), image % 2) if image >= 0 else token
        for token, image, until in list(
            zip(rows.ids[row], rows.image_token[row], rows.until[row], strict=True)
        )[: slot + 1]
        if slot < until
    ]


@settings(max_examples=150)
@given(st.lists(PARTS, min_size=1, max_size=12), st.integers(1, 3), st.booleans())
def test_each_scored_token_follows_exactly_its_own_conversation(written, row_count, shares):
    expected = []
    for parts in written:
        so_far = list(PREFIX)
        for part in [*parts, 3]:
            expected += [] if isinstance(part, str) else [(list(so_far), part)]
            so_far += [(part, 0), (part, 1)] if isinstance(part, str) else [part]
    found = []
    for whole in Packer(data_of(written), IMAGE, shares).microbatches(SHAPES, row_count):
        rows = whole.narrowed(SHAPES[whole.shape]).rows
        for row, place in np.argwhere(rows.entries >= 0):
            context = seen_from(rows, row, rows.before[row, place])
            found.append((rows.entries[row, place], (context, rows.chosen[row, place])))
        assert (rows.entries[:, whole.most_scored :] < 0).all()
        assert rows.image_token.max() < 2 * whole.most_frames or not whole.most_frames
    assert sorted(found, key=lambda each: each[0]) == list(enumerate(expected))


def test_what_a_group_shares_is_computed_once_and_an_equal_frame_is_encoded_once():
    written = [["A", 1, 1], ["A", 2, "B"], ["A", 2, 2], [1, "B"]]
    [batch] = Packer(data_of(written), IMAGE, shares=True).microbatches(SHAPES, 1)
    # The prefix; A; 1 1; 2; B; 2; 1 B. The stop tokens are only labels.
    assert batch.slots == (24, 2 + 2 + 2 + 1 + 2 + 1 + 3)
    assert batch.most_frames == 2


def test_rows_are_filled_where_taking_the_longest_first_would_leave_gaps():
    examples = [Example([n + 1] * (size + 1), [size]) for n, size in enumerate([5, 4, 3, 3, 3, 2])]
    data = TrainingData.of_examples(examples, Bounds(0, 10, 10), Layout(10))
    [batch] = Packer(data, IMAGE, shares=True).microbatches((Shape(10, 9, 0, False),), 2)
    assert batch.slots == (20, 20)


def test_a_row_that_is_narrower_than_a_frame_still_has_room_for_one():
    model = replace(tiny.model().config, light_remat=True)
    narrowest, *_ = shapes = row_shapes(Bounds(4, 300, 304), model, 256, 1, 1, count=4)
    assert narrowest.slots < 256
    assert min(shape.frames for shape in shapes) == 1


@pytest.mark.slow
@pytest.mark.parametrize("family", ["qwen3_vl", "qwen3_5"])
def test_packed_episodes_cannot_see_each_other(family):
    keys = "rollout.constrained=false", "train.length_buckets=1", "train.microbatch_size=8"
    collector = DeviceCollector.prepare(
        resolve("frozenlake", overrides=pretrained.keys(family, *keys))[0]
    )
    dialogue, learner = collector.dialogue, tiny.learner(collector)
    policy, generator = collector.model.initial_policy(0), np.random.default_rng(0)
    words = np.flatnonzero(~dialogue.vocabulary.banned)
    opening = [*generator.choice(words, 70), *[dialogue.image_token_id] * dialogue.frame_tokens]
    frames = generator.integers(256, size=(5, 1, *dialogue.frame_shape, 3), dtype=np.uint8)
    frames[1] = frames[0]
    ids = [[*opening, *generator.choice(words, size)] for size in (30, 9, 50, 3, 20)]
    examples = [Example(own, range(len(opening), len(own)), [0]) for own in ids]
    layout = Layout(0, tuple(dialogue.frame_grids))
    data = TrainingData.of_examples(examples, Bounds.of(examples, 70), layout, frames)
    assert len(learner.microbatches(data)) == 1

    together, alone = np.stack(learner.forward(policy, data)[:3]), 0
    for episode in range(5):
        alone += np.stack(learner.forward(policy, data.select([episode]))[:3])
    np.testing.assert_allclose(together, alone, atol=2e-5)

    # Nor does the gradient of one episode's loss depend on its neighbours.
    taught = (np.arange(len(data.labels.task)) >= 30 + 9 + 50 + 3).astype(np.float32)
    labels = data.labels._replace(targets=data.labels.targets._replace(sft_weights=taught))
    among_others, by_itself = (
        tiny.gradients(learner, policy, replace(each, labels=labels), LossWeights(sft=1.0))[0]
        for each in (data, data.select([4]))
    )
    for name, wanted in jax.device_get(by_itself).items():
        tolerance = 1e-4 * abs(wanted).max() + 1e-9
        np.testing.assert_allclose(among_others[name], wanted, atol=tolerance, err_msg=name)
