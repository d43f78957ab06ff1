"""Measures the most that JAX's default device can do: memory bandwidth and matrix arithmetic."""

import jax
import jax.numpy as jnp

from vagen_jax.benchmarks.timing import Timing, rate

_CALLS = 8  # Between two waits for the device, so that the waiting costs little.


def memory_bandwidth(size: int) -> float:
    """Returns bytes per second, read plus written, while an array of `size` bytes is negated."""
    array = jax.random.normal(jax.random.key(0), (size // 4,))
    negated = jax.jit(jnp.negative, donate_argnums=0)

    def work() -> None:
        nonlocal array
        for _ in range(_CALLS):
            array = negated(array)
        array.block_until_ready()

    return rate(work, _CALLS * 2 * array.nbytes, seconds=1).median


def matrix_rate(side: int, dtype: str, seconds: float) -> dict[str, Timing]:
    """Times a square product of random numbers, as "gflops". Zeros would run faster."""
    left, right = jax.random.normal(jax.random.key(0), (2, side, side), dtype)
    product = jax.jit(jnp.matmul)

    def work() -> None:
        jax.block_until_ready([product(left, right) for _ in range(_CALLS)])

    return {"gflops": rate(work, _CALLS * 2e-9 * side**3, seconds)}
