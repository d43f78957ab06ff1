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
        low = x @ down * self.scaling
        if self.dtype == "float32":
            return super().__call__(x) + low @ up
        operands = x.astype(self.dtype), self.kernel[...].astype(self.dtype), low, up

        def apart(x: Array, kernel: Array, low: Array, up: Array) -> Array:
            # Added to an output that is already rounded, a small change would be rounded away.
            total = float32_product(x, kernel) + low @ up
            return (total if self.bias is None else total + self.bias[...]).astype(self.dtype)

        # Joining copies the input and the matrix, which only a larger output repays.
        is_wide = self.in_features < min(self.out_features, 2 * x.size // self.in_features)
        if is_wide and self.bias is None:
            total = jax.lax.platform_dependent(*operands, cuda=joined_product, default=apart)
        else:
            total = apart(*operands)
        return checkpoint_name(total, KEPT)

    def merged(self) -> Float[Array, "inputs outputs"]:
        """Returns the one matrix that does what this layer's three do."""
        exact = self.kernel[...].astype(self.dtype).astype(jnp.float32)
        with matmul_precision(str(self.dtype)):
            exact += self.lora_a[...] @ (self.lora_b[...] * self.scaling)
        return exact if self.dtype == "float32" else dithered(exact)


@jax.custom_jvp
def joined_product(
    x: Float[Array, "... inputs"],
    kernel: Float[Array, "inputs outputs"],
    low: Float[Array, "... rank"],
    up: Float[Array, "rank outputs"],
) -> Float[Array, "... outputs"]:
    """Returns `x @ kernel + low @ up` as one product, which rounds only the whole sum.

    To add two products in float32, a GPU writes them to memory and reads them back.
    """
    total = jnp.concatenate([x, low], axis=-1) @ jnp.concatenate([kernel, up])
    # Otherwise, in a loop over layers, XLA multiplies again for the copy that it keeps.
    return jax.lax.optimization_barrier(total)


# Through the joined matrix, the adapter's gradient would be cut from one as large as the kernel.
@joined_product.defjvp
def _tangent(operands: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    apart = jax.jvp(lambda x, kernel, low, up: x @ kernel + low @ up, operands, tangents)[1]
    return joined_product(*operands), apart


def dithered(matrix: Float[Array, "inputs outputs"]) -> Float[Array, "inputs outputs"]:
    """Rounds float32 to bfloat16 without bias, at a threshold that differs for each entry.

    Most of an adapter's changes are under half a step of bfloat16. Rounding to the nearest would
    drop them all, and the sampler would play the base model while the learner moved on.
    """
    row, column = (jax.lax.broadcasted_iota(jnp.uint32, matrix.shape, axis) for axis in (0, 1))
    threshold = (row * jnp.uint32(_ROW_STEP) + column * jnp.uint32(_COLUMN_STEP)) >> 16
    bits = jax.lax.bitcast_convert_type(matrix, jnp.uint32) + threshold
    return jax.lax.bitcast_convert_type((bits >> 16).astype(jnp.uint16), jnp.bfloat16)
