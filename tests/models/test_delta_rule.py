"""The delta rule's chunks against its steps, and both against transformers'."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers.models.qwen3_5.modeling_qwen3_5 import torch_recurrent_gated_delta_rule

from vagen_jax.models.layers.delta_rule import Writes, in_chunks, step

BATCH, HEADS, KEY, VALUE = 2, 3, 8, 5


def drawn(seed, time, log_rate=0.0, key_spread=1.0, strength=0.0):
    normal = partial(np.random.default_rng(seed).standard_normal, dtype=np.float32)
    shape = BATCH, HEADS, time
    keys = normal(KEY) + key_spread * normal((*shape, KEY))
    return normal((BATCH, HEADS, KEY, VALUE)), Writes(
        queries=normal((*shape, KEY)) / KEY**0.5,
        keys=keys / np.linalg.norm(keys, axis=-1, keepdims=True),
        values=normal((*shape, VALUE)),
        log_decay=-np.exp(log_rate + 2 * normal(shape)),
        strength=1 / (1 + np.exp(-strength - normal(shape))),
    )


def by_steps(state, tokens):
    state, outputs = jax.lax.scan(
        step, state, jax.tree.map(lambda a: jnp.moveaxis(a, 2, 0), tokens)
    )
    return state, jnp.moveaxis(outputs, 0, 2)


@partial(jax.jit, static_argnums=0)
def results_and_gradients(form, state, tokens):
    results, pull_back = jax.vjp(form, state, tokens)
    weights = jax.tree.map(lambda a: jnp.cos(jnp.arange(a.size) * 1.0).reshape(a.shape), results)
    return results, pull_back(weights)


@pytest.mark.parametrize("time", [2, 64, 150])
@settings(max_examples=25)
@given(
    seed=st.integers(0, 2**16),
    log_rate=st.sampled_from([-20.0, -4.0, 0.0, 4.0]),
    key_spread=st.sampled_from([0.0, 0.1, 3.0]),  # The same key throughout is the hardest case.
    strength=st.sampled_from([-3.0, 0.0, 12.0]),
)
def test_chunks_agree_with_steps_and_so_do_their_gradients(time, **case):
    inputs = drawn(time=time, **case)
    found, expected = (results_and_gradients(form, *inputs) for form in (in_chunks, by_steps))
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-5 * max(abs(theirs).max(), 1), rtol=0)


@pytest.mark.parametrize("form", [by_steps, in_chunks])
def test_against_transformers(form):
    state, tokens = drawn(0, 150, log_rate=-3.0)
    queries, keys, values, log_decay, strength = (torch.tensor(a).transpose(1, 2) for a in tokens)
    outputs, last = torch_recurrent_gated_delta_rule(
        queries * KEY**0.5, keys, values, log_decay, strength, torch.tensor(state), True
    )
    found = jax.jit(form)(state, tokens)
    np.testing.assert_allclose(found[0], last, atol=1e-5)
    np.testing.assert_allclose(found[1], outputs.transpose(1, 2), atol=1e-5)


def test_nothing_in_a_backward_pass_grows_faster_than_the_length():
    def temporary_bytes(time):
        compiled = results_and_gradients.lower(in_chunks, *drawn(0, time)).compile()
        return compiled.memory_analysis().temp_size_in_bytes

    assert temporary_bytes(8 * 1024) < 8.5 * temporary_bytes(1024)
