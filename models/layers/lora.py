"""Low-rank adapters, with PEFT's scaling."""

import jax
import jax.numpy as jnp
from flax import nnx
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Float

from vagen_jax.models.config import LoraConfig
from vagen_jax.models.layers.attention import KEPT
from vagen_jax.models.layers.precision import float32_product, matmul_precision

# 2**32 over the plastic number and over its square. Their multiples spread evenly over a grid.
_ROW_STEP, _COLUMN_STEP = 3_242_174_889, 2_447_445_413


class AdaptedLinear(nnx.Linear):
    """A linear layer with a LoRA adapter."""

    def __init__(
        self, inputs: int, outputs: int, lora: LoraConfig, *, bias: bool, dtype: str, rngs: nnx.Rngs
    ) -> None:
        super().__init__(inputs, outputs, use_bias=bias, dtype=dtype, rngs=rngs)
        self.scaling = lora.alpha / lora.rank
        self.lora_a = nnx.Param(jnp.zeros((inputs, lora.rank)))
        self.lora_b = nnx.Param(jnp.zeros((lora.rank, outputs)))

    def __call__(
        self, x: Float[Array, "... inputs"], out_sharding: None = None
    ) -> Float[Array, "... outputs"]:
        down, up = (factor[...].astype(self.dtype) for factor in (self.lora_a, self.lora_b))
        change = (x @ down * self.scaling) @ up
        if self.dtype == "float32":
            return super().__call__(x) + change
        # Added to an output that is already rounded, a small change would be rounded away.
        total = float32_product(x.astype(self.dtype), self.kernel[...].astype(self.dtype)) + change
        total = total if self.bias is None else total + self.bias[...]
        return checkpoint_name(total.astype(self.dtype), KEPT)

    def merged(self) -> Float[Array, "inputs outputs"]:
        """Returns the one matrix that does what this layer's three do."""
        exact = self.kernel[...].astype(self.dtype).astype(jnp.float32)
        with matmul_precision(str(self.dtype)):
            exact += self.lora_a[...] @ (self.lora_b[...] * self.scaling)
        return exact if self.dtype == "float32" else dithered(exact)


def dithered(matrix: Float[Array, "inputs outputs"]) -> Float[Array, "inputs outputs"]:
    """Rounds float32 to bfloat16 without bias, at a threshold that differs for each entry.

    Most of an adapter's changes are under half a step of bfloat16. Rounding to the nearest would
    drop them all, and the sampler would play the base model while the learner moved on.
    """
    row, column = (jax.lax.broadcasted_iota(jnp.uint32, matrix.shape, axis) for axis in (0, 1))
    threshold = (row * jnp.uint32(_ROW_STEP) + column * jnp.uint32(_COLUMN_STEP)) >> 16
    bits = jax.lax.bitcast_convert_type(matrix, jnp.uint32) + threshold
    return jax.lax.bitcast_convert_type((bits >> 16).astype(jnp.uint16), jnp.bfloat16)
