"""Steps a batch of JAX environments, ours or a peer's, in the same way."""

from collections.abc import Callable
from typing import Any

import jax
from jaxtyping import Array

from vagen_jax.benchmarks.results import rate

_MOST_STEPS = 32
_MOST_OUTPUT_BYTES = 2**26


def steps_per_second(
    step: Callable[[Any, Array], tuple[Any, Any]], states: Any, batch: int, seconds: float
) -> float:
    """`step` maps a state and an action to the next state and its outputs.

    Every step's outputs are returned, so that XLA cannot delete the work.
    """
    actions = jax.random.randint(jax.random.key(0), (_MOST_STEPS, batch), 0, 4)
    outputs = jax.tree.leaves(jax.eval_shape(jax.vmap(step), states, actions[0])[1])
    step_bytes = sum(output.size * output.dtype.itemsize for output in outputs)
    actions = actions[: max(_MOST_OUTPUT_BYTES // step_bytes, 1)]
    run = jax.jit(lambda states, actions: jax.lax.scan(jax.vmap(step), states, actions))
    return rate(lambda: jax.block_until_ready(run(states, actions)), actions.size, seconds)
