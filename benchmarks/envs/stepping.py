"""Steps a batch of JAX environments, ours or a peer's, in the same way."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray

from vagen_jax.benchmarks.timing import Timing, rate

_MOST_STEPS = 32
_MOST_OUTPUT_BYTES = 2**25
_Step = Callable[[Any, Array], tuple[Any, Any]]
_Draw = Callable[[PRNGKeyArray, int], Array]


def _one_of_four(key: PRNGKeyArray, count: int) -> Int[Array, " count"]:
    return jax.random.randint(key, (count,), 0, 4)


def steps_per_second(
    step: _Step, states: Any, batch: int, seconds: float, draw: _Draw = _one_of_four
) -> Timing:
    """Times random actions. `step` maps a state and an action to the next state and its outputs.

    XLA's speed depends on the shape that those are stored in, so the better of two counts.
    """
    drawn = draw(jax.random.key(0), _MOST_STEPS * batch)
    actions = drawn.reshape(_MOST_STEPS, batch, *drawn.shape[1:])

    def flattened(state: Any, action: Array) -> tuple[Any, Any]:
        state, outputs = step(state, action)
        return state, jax.tree.map(jnp.ravel, outputs)

    return max(_stored(each, states, actions, seconds) for each in (step, flattened))


def _stored(step: _Step, states: Any, actions: Array, seconds: float) -> Timing:
    """Times a loop that stores every step's outputs, so that XLA cannot delete the work.

    They overwrite those of the call before, as in a replay buffer, or the kernel's clearing of new
    pages would be timed.
    """
    shapes = jax.eval_shape(jax.vmap(step), states, actions[0])[1]
    step_bytes = sum(shape.size * shape.dtype.itemsize for shape in jax.tree.leaves(shapes))
    actions = actions[: max(_MOST_OUTPUT_BYTES // step_bytes, 1)]
    outputs = jax.tree.map(lambda like: jnp.zeros((len(actions), *like.shape), like.dtype), shapes)

    @partial(jax.jit, donate_argnums=2, keep_unused=True)
    def run(states: Any, actions: Array, outputs: Any) -> tuple[Any, Any]:
        def advance(time: Array, carry: tuple[Any, Any]) -> tuple[Any, Any]:
            states, new = jax.vmap(step)(carry[0], actions[time])
            store = partial(jax.lax.dynamic_update_index_in_dim, index=time, axis=0)
            return states, jax.tree.map(store, carry[1], new)

        return jax.lax.fori_loop(0, len(actions), advance, (states, outputs))

    def call() -> None:
        nonlocal outputs
        _, outputs = jax.block_until_ready(run(states, actions, outputs))

    return rate(call, len(actions) * actions.shape[1], seconds)
