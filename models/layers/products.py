"""A linear layer's product, with a backward pass that suits a CPU."""

from typing import Any

import jax
from jaxtyping import Array, Float

from vagen_jax.models.layers.precision import matmul_precision


def dot_general(x: Array, matrix: Array, *_: Any, **__: Any) -> Array:
    """Returns `product`, when it is called as `nnx.Linear` calls `jax.lax.dot_general`."""
    return product(x, matrix)


@jax.custom_vjp
def product(
    x: Float[Array, "... inputs"], matrix: Float[Array, "inputs outputs"]
) -> Float[Array, "... outputs"]:
    """Returns `x @ matrix`.

    For the matrix's gradient, a CPU must transpose one operand. Left to itself, XLA takes the
    output's gradient however large it is, and computes that again within the slow transpose.
    """
    with matmul_precision(x.dtype):  # Under a gradient this is traced outside the caller's context.
        return (x.reshape(-1, len(matrix)) @ matrix).reshape(*x.shape[:-1], -1)


def _backward(saved: tuple[Array, Array], d_output: Array) -> tuple[Array, Array]:
    (x, matrix), barrier = saved, jax.lax.optimization_barrier

    def on_a_cpu(inputs: Array, outputs: Array) -> Array:
        if inputs.size <= outputs.size:
            return barrier(barrier(inputs).T) @ outputs
        return barrier(barrier(barrier(outputs).T) @ inputs).T

    rows = x.reshape(-1, len(matrix)), d_output.reshape(-1, matrix.shape[1])
    with matmul_precision(x.dtype):
        d_matrix = jax.lax.platform_dependent(*rows, cpu=on_a_cpu, default=lambda a, b: a.T @ b)
        return (rows[1] @ matrix.T).reshape(x.shape), d_matrix


product.defvjp(lambda x, matrix: (product.fun(x, matrix), (x, matrix)), _backward)
