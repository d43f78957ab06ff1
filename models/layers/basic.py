"""Building blocks that the decoder and the vision towers share."""

from functools import partial

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from vagen_jax.models.config import LoraConfig
from vagen_jax.models.layers.lora import adaptable_linear


def linear(inputs: int, outputs: int, *, bias: bool, dtype: str, rngs: nnx.Rngs) -> nnx.Linear:
    return nnx.Linear(inputs, outputs, use_bias=bias, dtype=dtype, rngs=rngs)


def rms_norm(width: int, epsilon: float, *, dtype: str, rngs: nnx.Rngs) -> nnx.RMSNorm:
    return nnx.RMSNorm(width, epsilon=epsilon, dtype=dtype, rngs=rngs)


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
    def __init__(
        self, inputs: int, inner: int, outputs: int, *, tanh: bool, dtype: str, rngs: nnx.Rngs
    ) -> None:
        self.tanh = tanh
        self.fc1 = linear(inputs, inner, bias=True, dtype=dtype, rngs=rngs)
        self.fc2 = linear(inner, outputs, bias=True, dtype=dtype, rngs=rngs)

    def __call__(self, x: Float[Array, "... inputs"]) -> Float[Array, "... outputs"]:
        return self.fc2(jax.nn.gelu(self.fc1(x), approximate=self.tanh))


class GatedMLP(nnx.Module):
    def __init__(
        self,
        width: int,
        inner: int,
        *,
        bias: bool,
        dtype: str,
        rngs: nnx.Rngs,
        lora: LoraConfig | None = None,
    ) -> None:
        layer = partial(adaptable_linear, lora=lora, bias=bias, dtype=dtype, rngs=rngs)
        self.gate_proj = layer("gate_proj", width, inner)
        self.up_proj = layer("up_proj", width, inner)
        self.down_proj = layer("down_proj", inner, width)

    def __call__(self, x: Float[Array, "... width"]) -> Float[Array, "... width"]:
        return self.down_proj(jax.nn.silu(self.gate_proj(x)) * self.up_proj(x))


class FusedGatedMLP(nnx.Module):
    """Kept as it is published, since an adapter on the one matrix is not two adapters."""

    def __init__(
        self,
        width: int,
        inner: int,
        *,
        bias: bool,
        dtype: str,
        rngs: nnx.Rngs,
        lora: LoraConfig | None = None,
    ) -> None:
        layer = partial(adaptable_linear, lora=lora, bias=bias, dtype=dtype, rngs=rngs)
        self.gate_up_proj = layer("gate_up_proj", width, 2 * inner)
        self.down_proj = layer("down_proj", inner, width)

    def __call__(self, x: Float[Array, "... width"]) -> Float[Array, "... width"]:
        gate, up = jnp.split(self.gate_up_proj(x), 2, axis=-1)
        return self.down_proj(jax.nn.silu(gate) * up)


def rotation(angles: Float[Array, "... half"]) -> Float[Array, "... size"]:
    """Cosines, then sines. The barrier stops XLA from working them out again for every head."""
    return jax.lax.optimization_barrier(jnp.concatenate([jnp.cos(angles), jnp.sin(angles)], -1))


def rotate(
    x: Float[Array, "... time head size"],
    by: Float[Array, "... time turned"],
    neighbours: bool = False,
) -> Float[Array, "... time head size"]:
    """Rotary position embedding of a head's first channels, paired half their number apart.

    Pairs of `neighbours` come out in that order too, which no product of a query and key can tell.
    """
    moving, still = x[..., : by.shape[-1]], x[..., by.shape[-1] :]
    first, second = (
        (moving[..., ::2], moving[..., 1::2]) if neighbours else jnp.split(moving, 2, -1)
    )
    cos, sin = jnp.split(by[..., None, :], 2, axis=-1)
    turned = first * cos - second * sin, second * cos + first * sin
    return jnp.concatenate([*turned, still], axis=-1).astype(x.dtype)
