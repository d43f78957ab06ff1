"""`vagen-jax benchmark delta-rule`: DeltaNet's chunked form, at Qwen3.5-4B's sizes."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import jax
import numpy as np
from jaxtyping import Array

from vagen_jax.benchmarks.results import Row
from vagen_jax.benchmarks.timing import rate
from vagen_jax.models.layers.delta_rule import State, Writes, in_chunks

_HEADS, _SIZE = 32, 128


def measure_delta_rule(lengths: Sequence[int], seconds: float) -> Iterator[Row]:
    """Yields tokens per second by a row's length. Linear time shows as a steady rate."""
    passes = {"forward": _total, "forward and backward": jax.grad(_total, argnums=(0, 1))}
    for name, program in passes.items():
        for length in lengths:
            work = partial(_finish, jax.jit(program), *jax.device_put(_inputs(length)))
            timing = rate(work, length, seconds)
            yield Row(f"One layer's delta rule, {name}, {length} tokens", timing, "tokens/s")


def _total(state: State, tokens: Writes) -> Array:
    state, outputs = in_chunks(state, tokens)
    return (state**2).sum() + (outputs**2).sum()


def _finish(program: Callable[[State, Writes], object], state: State, tokens: Writes) -> None:
    jax.block_until_ready(program(state, tokens))


def _inputs(length: int) -> tuple[np.ndarray, Writes]:
    generator, shape = np.random.default_rng(0), (1, _HEADS, length)
    vectors = generator.standard_normal((3, *shape, _SIZE), np.float32) / _SIZE**0.5
    decay, strength = generator.random((2, *shape), np.float32)
    state = np.zeros((1, _HEADS, _SIZE, _SIZE), np.float32)
    return state, Writes._make([*vectors, -decay / 10, strength])
