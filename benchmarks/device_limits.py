"""The most that the default device can do: its memory's bandwidth and its rate of arithmetic."""

import jax
import jax.numpy as jnp

from vagen_jax.benchmarks.timing import rate

_CALLS = 8  # Between two waits for the device, so that the waiting costs little.
_SECONDS = 1.0


def memory_bandwidth(size: int) -> float:
    """Returns bytes per second, read plus written, while an array of `size` bytes is negated."""
    array = jax.random.normal(jax.random.key(0), (size // 4,))
    negated = jax.jit(jnp.negative, donate_argnums=0)

    def work() -> None:
        nonlocal array
        for _ in range(_CALLS):
            array = negated(array)
        array.block_until_ready()

    return rate(work, _CALLS * 2 * array.nbytes, _SECONDS).median


def matrix_flops(side: int) -> float:
    """Returns the FLOP/s of a square product of random bfloat16 numbers. Zeros would run faster."""
    left, right = jax.random.normal(jax.random.key(0), (2, side, side), jnp.bfloat16)
    product = jax.jit(jnp.matmul)

    def work() -> None:
        jax.block_until_ready([product(left, right) for _ in range(_CALLS)])

    return rate(work, _CALLS * 2 * side**3, _SECONDS).median
