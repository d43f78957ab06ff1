import math

import jax
import numpy as np
from hypothesis import given, settings
from hypothesis.extra.numpy import arrays

from vagen_jax.rollout.sampling.chunks import in_chunks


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
