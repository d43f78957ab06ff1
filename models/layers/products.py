"""A matrix product whose sums are not rounded to its operands' type."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


@jax.custom_jvp
def float32_product(
    x: Float[Array, "... inputs"], matrix: Float[Array, "inputs outputs"]
) -> Float[Array, "... outputs"]:
    """Multiplies narrow operands and keeps the float32 sums. The backward products stay narrow."""
    return jnp.matmul(x, matrix, preferred_element_type=jnp.float32)


# Not a custom backward pass, which under `vmap` would make a gradient of the matrix for each row.
@float32_product.defjvp
def _tangent(operands: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    narrow = jax.jvp(jnp.matmul, operands, tangents)[1]
    return float32_product(*operands), narrow.astype(jnp.float32)
