"""Makes `model.dtype=float32` mean float32 on every device.

Unless it is told otherwise, XLA rounds the operands of a float32 product: to TF32's 11 bits on an
NVIDIA GPU from Ampere on, and to bfloat16's 8 on a TPU. Sampler and learner would then differ by
far more than 1e-4. JAX's global setting would also reach a bfloat16 judge, and Muon, which gain
nothing from it.
"""

from contextlib import AbstractContextManager, nullcontext

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float


def matmul_precision(dtype: DTypeLike) -> AbstractContextManager[object]:
    """Returns a context in which products keep all of `dtype`'s bits, as do their gradients.

    A custom gradient is traced later, so it has to enter the context itself.
    """
    is_wide = jnp.dtype(dtype) == jnp.float32
    return jax.default_matmul_precision("highest") if is_wide else nullcontext()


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
