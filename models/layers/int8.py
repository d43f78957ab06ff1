"""Frozen weights in int8, with one scale for each output. Activations keep their type."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Float, Int8

from vagen_jax.models.config import LoraConfig
from vagen_jax.models.layers.attention import KEPT, wide_einsum

SCALE = "_scale"  # After a matrix's name, it names that matrix's scales.


def quantized(matrix: Any) -> tuple[Any, Any]:
    """Returns a matrix, or a stack of experts' matrices, as integers and their scales."""
    xp, inputs = matrix.__array_namespace__(), _input_axis(matrix)
    wide = matrix.astype("float32")
    scale = xp.maximum(abs(wide).max(inputs), 1e-30) / 127
    return xp.round(wide / xp.expand_dims(scale, inputs)).astype("int8"), scale


def dequantized(integers: Any, scale: Any) -> Any:
    """Returns the float32 matrix that integers and their scales stand for."""
    return integers * scale.__array_namespace__().expand_dims(scale, _input_axis(integers))


class Int8Linear(nnx.Linear):
    """A frozen linear layer, with any LoRA adapter. Merging that would change the integers."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        lora: LoraConfig | None,
        *,
        bias: bool,
        dtype: str,
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(inputs, outputs, use_bias=bias, dtype=dtype, rngs=rngs)
        self.kernel_scale = nnx.Param(jnp.ones(outputs))
        self.scaling = None if lora is None else lora.alpha / lora.rank
        if lora is not None:
            self.lora_a = nnx.Param(jnp.zeros((inputs, lora.rank)))
            self.lora_b = nnx.Param(jnp.zeros((lora.rank, outputs)))

    def __call__(
        self, x: Float[Array, "... inputs"], out_sharding: None = None
    ) -> Float[Array, "... outputs"]:
        x = x.astype(self.dtype)
        total = _product(x, self.kernel[...]) * self.kernel_scale[...]
        if self.scaling is not None:
            down, up = (factor[...].astype(self.dtype) for factor in (self.lora_a, self.lora_b))
            total += (x @ down * self.scaling) @ up
        total = total if self.bias is None else total + self.bias[...]
        return checkpoint_name(total.astype(self.dtype), KEPT)


@jax.custom_vjp
def _product(
    x: Float[Array, "... inputs"], matrix: Int8[Array, "inputs outputs"]
) -> Float[Array, "... outputs"]:
    """Multiplies, and sums in float32. The backward pass is left the integers, and no wide copy."""
    return wide_einsum("...i,io->...o", x, matrix.astype(x.dtype))


def _backward(saved: tuple[Array, Array], d_output: Array) -> tuple[Array, None]:
    # The barrier stops XLA from keeping the forward pass's wide copy for this one.
    dtype, (matrix, d_output) = saved[0].dtype, jax.lax.optimization_barrier((saved[1], d_output))
    d_input = wide_einsum("...o,io->...i", d_output.astype(dtype), matrix.astype(dtype))
    return d_input.astype(dtype), None


_product.defvjp(lambda x, w: (_product.fun(x, w), (jnp.zeros((), x.dtype), w)), _backward)


def _input_axis(matrix: Any) -> int:
    return int(matrix.ndim > 2)
