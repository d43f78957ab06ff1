"""Random sampling for level generators."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Int, PRNGKeyArray

_Bound = int | Int[Array, "..."]


def rejection_sample(
    attempt: Callable[[PRNGKeyArray], tuple[Any, Bool[Array, ""]]],
    key: PRNGKeyArray,
    max_tries: Int[ArrayLike, ""],
) -> tuple[Any, Bool[Array, ""]]:
    """Calls `attempt` with new keys until it accepts its sample, at most `max_tries` times.

    Returns the last sample, and whether it was accepted. With no tries, the sample is zeros.
    """

    def retry(carry: tuple[Any, Array, Array]) -> tuple[Any, Array, Array]:
        tries = carry[2]
        return *attempt(jax.random.fold_in(key, tries)), tries + 1

    shapes = jax.eval_shape(attempt, key)
    nothing = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes)
    sample, accepted, _ = jax.lax.while_loop(
        lambda carry: ~carry[1] & (carry[2] < max_tries), retry, (*nothing, jnp.int32(0))
    )
    return sample, accepted


class Dice:
    """A supply of `draws` random integers, made by one call of the random generator.

    Every such call takes a second to compile, so a level makes as few as it can.
    """

    def __init__(self, key: PRNGKeyArray, draws: int) -> None:
        self._unused = (jax.random.bits(key, (draws,)) >> 1).astype(jnp.int32)

    def between(self, low: _Bound, high: _Bound, *shape: int) -> Int[Array, "*shape"]:
        """Returns integers from `low` to `high`, both included.

        The range must be far below 2**31, or low numbers are favoured.
        """
        own, self._unused = jnp.split(self._unused, [math.prod(shape)])
        return low + own.reshape(shape) % (high - low + 1)

    def shuffled(self, count: int) -> Int[Array, " count"]:
        """Returns a random permutation of `range(count)`."""
        return jnp.argsort(self.between(0, 2**30, count))
