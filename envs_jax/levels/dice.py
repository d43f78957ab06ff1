"""Random whole numbers for level generators."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray

_Bound = int | Int[Array, "..."]


class Dice:
    """Many draws from one call of the generator, since every call takes a second to compile."""

    def __init__(self, key: PRNGKeyArray, draws: int) -> None:
        self._unused = (jax.random.bits(key, (draws,)) >> 1).astype(jnp.int32)

    def between(self, low: _Bound, high: _Bound, *shape: int) -> Int[Array, "*shape"]:
        """Inclusive. The range must be far below 2**31, or low numbers are favoured."""
        own, self._unused = jnp.split(self._unused, [math.prod(shape)])
        return low + own.reshape(shape) % (high - low + 1)

    def shuffled(self, count: int) -> Int[Array, " count"]:
        return jnp.argsort(self.between(0, 2**30, count))
