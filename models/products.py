"""A matrix product whose sums are not rounded to its operands' type."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


@jax.custom_vjp
def float32_product(
    x: Float[Array, "... inputs"], matrix: Float[Array, "inputs outputs"]
) -> Float[Array, "... outputs"]:
    """Multiplies narrow operands and keeps the float32 sums. The backward products stay narrow."""
    return jnp.matmul(x, matrix, preferred_element_type=jnp.float32)


def _product_backward(operands: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    return jax.vjp(jnp.matmul, *operands)[1](cotangent.astype(operands[0].dtype))


float32_product.defvjp(lambda *operands: (float32_product(*operands), operands), _product_backward)
