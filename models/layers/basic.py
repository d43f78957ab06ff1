"""Building blocks that the decoder and the vision towers share."""

from functools import partial

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from vagen_jax.models.config import LoraConfig
from vagen_jax.models.layers.int8 import Int8Linear
from vagen_jax.models.layers.lora import AdaptedLinear
from vagen_jax.models.layers.products import dot_general


def linear(
    inputs: int,
    outputs: int,
    name: str = "",
    *,
    bias: bool,
    dtype: str,
    rngs: nnx.Rngs,
    lora: LoraConfig | None = None,
    int8: bool = False,
) -> nnx.Linear:
    """Makes a linear layer, with an adapter if `lora` targets its `name`."""
    lora = lora if lora is not None and name in lora.targets else None
    if int8:
        return Int8Linear(inputs, outputs, lora, bias=bias, dtype=dtype, rngs=rngs)
    if lora is not None:
        return AdaptedLinear(inputs, outputs, lora, bias=bias, dtype=dtype, rngs=rngs)
    return nnx.Linear(
        inputs, outputs, use_bias=bias, dtype=dtype, dot_general=dot_general, rngs=rngs
    )


class _RMSNorm(nnx.RMSNorm):
    """Flax's norm, over rows that are joined. With one row, XLA's CPU sums are 30 times slower."""

    def __call__(self, x: Float[Array, "row ... width"], mask: Array | None = None) -> Array:
        joined = jax.lax.collapse(x, 0, min(x.ndim - 1, 2))
        return super().__call__(joined, mask).reshape(x.shape)


def rms_norm(width: int, epsilon: float, *, dtype: str, rngs: nnx.Rngs) -> nnx.RMSNorm:
    return _RMSNorm(width, epsilon=epsilon, dtype=dtype, rngs=rngs)


class OnePlusNorm(nnx.Module):
    """An RMS norm whose weights are stored as their distance from one."""

    def __init__(self, width: int, epsilon: float, *, dtype: str, rngs: nnx.Rngs) -> None:
        self.epsilon, self.dtype = epsilon, dtype
        self.excess = nnx.Param(jnp.zeros(width))

    def __call__(self, x: Float[Array, "... width"]) -> Float[Array, "... width"]:
        x = x.astype(jnp.float32)
        unit = x * jax.lax.rsqrt((x**2).mean(-1, keepdims=True) + self.epsilon)
        return (unit * (1 + self.excess[...])).astype(self.dtype)


def layer_norm(width: int, epsilon: float, *, dtype: str, rngs: nnx.Rngs) -> nnx.LayerNorm:
    return nnx.LayerNorm(width, epsilon=epsilon, use_fast_variance=False, dtype=dtype, rngs=rngs)


class GeluMLP(nnx.Module):
    """A two-layer MLP with GELU, or with its `tanh` approximation."""

    def __init__(
        self, inputs: int, inner: int, outputs: int, *, tanh: bool, dtype: str, rngs: nnx.Rngs
    ) -> None:
        self.tanh = tanh
        self.fc1 = linear(inputs, inner, bias=True, dtype=dtype, rngs=rngs)
        self.fc2 = linear(inner, outputs, bias=True, dtype=dtype, rngs=rngs)

    def __call__(self, x: Float[Array, "... inputs"]) -> Float[Array, "... outputs"]:
        return self.fc2(jax.nn.gelu(self.fc1(x), approximate=self.tanh))


class GatedMLP(nnx.Module):
    """A SwiGLU MLP, or with `gelu` a GeGLU one. With `fused`, gate and up are one matrix.

    That is kept as it is published, since an adapter on the one matrix is not two adapters.
    """

    def __init__(
        self,
        width: int,
        inner: int,
        *,
        bias: bool,
        dtype: str,
        rngs: nnx.Rngs,
        lora: LoraConfig | None = None,
        int8: bool = False,
        fused: bool = False,
        gelu: bool = False,
    ) -> None:
        layer = partial(linear, lora=lora, int8=int8, bias=bias, dtype=dtype, rngs=rngs)
        self.fused, self.activation = fused, jax.nn.gelu if gelu else jax.nn.silu
        if fused:
            self.gate_up_proj = layer(width, 2 * inner, "gate_up_proj")
        else:
            self.gate_proj = layer(width, inner, "gate_proj")
            self.up_proj = layer(width, inner, "up_proj")
        self.down_proj = layer(inner, width, "down_proj")

    def __call__(self, x: Float[Array, "... width"]) -> Float[Array, "... width"]:
        if self.fused:
            gate, up = jnp.split(self.gate_up_proj(x), 2, axis=-1)
            return self.down_proj(self.activation(gate) * up)
        return self.down_proj(self.activation(self.gate_proj(x)) * self.up_proj(x))
