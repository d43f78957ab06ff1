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


def products_in(dtype: DTypeLike) -> AbstractContextManager[object]:
    """Returns a context in which products keep all of `dtype`'s bits, as do their gradients.

    A custom gradient is traced later, so it has to enter the context itself.
    """
    is_wide = jnp.dtype(dtype) == jnp.float32
    return jax.default_matmul_precision("highest") if is_wide else nullcontext()
