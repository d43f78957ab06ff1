import math
from functools import partial

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis.extra.numpy import arrays

from tests import tiny
from vagen_jax.models.config import PATCHES_PER_CHUNK
from vagen_jax.models.policy import Policy
from vagen_jax.rollout.sampling import decoding
from vagen_jax.rollout.sampling.chunks import in_chunks
from vagen_jax.rollout.sampling.distribution import pick_token
from vagen_jax.rollout.sampling.frames import encode_distinct
from vagen_jax.rollout.sampling.keys import episode_key


@jax.jit
def visit(playing):
    def work(memory, inputs):
        return (memory[0] + 1, memory[1]), inputs * memory[1]

    memory = np.zeros(12, int), np.array([10])
    return in_chunks(work, jax.device_put(memory), jax.numpy.arange(12), playing, shards=2, most=2)


@settings(max_examples=40)
@given(arrays(bool, 12))
def test_each_playing_episode_is_visited_once_in_as_few_chunks_as_can_be(playing):
    (visits, common), outputs = visit(playing)
    assert (visits[playing] == 1).all()
    assert visits.max() <= 1
    assert visits.sum() == 4 * math.ceil(max(playing[:6].sum(), playing[6:].sum()) / 2)
    np.testing.assert_array_equal(outputs, 10 * np.arange(12) * visits)
    assert common.tolist() == [10]


@pytest.mark.slow
def test_replies_that_take_turns_in_the_slots_are_the_same_and_leave_fewer_idle(monkeypatch):
    def counted(*arguments):
        jax.debug.callback(lambda: steps.append(1))
        return pick_token(*arguments)

    steps, collector = [], tiny.collector()
    policy, mesh, dialogue = tiny.policy(collector), collector.model.mesh, collector.dialogue
    lengths = np.append(np.random.default_rng(0).integers(20, 201, 15), 0)
    params = decoding.SamplingParams(dialogue.distribution, stop_id=-1, max_tokens=200)
    keys = jax.vmap(episode_key)(tiny.seeds(16))

    @partial(jax.jit, static_argnums=1)
    def replies(policy, most):
        context = decoding.Context.after(policy, dialogue.prefix, 16, 208, mesh)
        state = decoding.prefill(policy, context, np.full((16, 2), 20), np.full(16, 2))
        request = decoding.Request(jax.numpy.array(lengths), keys, 0, False)
        return decoding.decode(policy, params, *state, request, 1, most)[1]

    at_once = replies(policy, None)
    monkeypatch.setattr(decoding, "pick_token", counted)
    in_turn = jax.block_until_ready(replies(policy, 4))
    jax.effects_barrier()
    np.testing.assert_array_equal(in_turn.length, lengths)
    np.testing.assert_array_equal(in_turn.ids, at_once.ids)
    np.testing.assert_allclose(in_turn.logprobs, at_once.logprobs, atol=1e-5)
    assert len(steps) == decoding.decoding_steps(lengths[None], 4)
    assert len(steps) < 0.85 * lengths.reshape(4, 4).max(axis=1).sum()


@pytest.mark.slow
def test_equal_frames_and_those_of_finished_episodes_are_not_encoded(monkeypatch):
    def counted(self, frames):
        jax.debug.callback(lambda: encoded.append(len(frames)))
        return encode(self, frames)

    collector, encoded, encode = tiny.collector(), [], Policy.encode
    policy, mesh = tiny.policy(collector), collector.model.mesh
    pictures = np.random.default_rng(0).integers(256, size=(5, 96, 96, 3), dtype=np.uint8)
    pictures[1], pictures[1, 0, 0, 0] = pictures[0], ~pictures[0, 0, 0, 0]
    frames, is_shown = pictures[[2, 0, 0, 1, 2, 3, 1, 0, 4]], np.arange(9) % 8 > 0
    expected = jax.jit(encode)(policy, frames)
    monkeypatch.setattr(Policy, "encode", counted)
    monkeypatch.setitem(PATCHES_PER_CHUNK, "cpu", 1)
    found = jax.jit(encode_distinct, static_argnums=3)(policy, frames, is_shown, mesh)
    np.testing.assert_allclose(found[is_shown], expected[is_shown], atol=1e-5)
    jax.effects_barrier()
    assert sum(encoded) == 4
