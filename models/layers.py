"""Building blocks that the decoder and the vision towers share."""

from functools import partial

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from vagen_jax.models.config import LoraConfig
from vagen_jax.models.lora import adaptable_linear


def linear(inputs: int, outputs: int, *, bias: bool, dtype: str, rngs: nnx.Rngs) -> nnx.Linear:
    return nnx.Linear(inputs, outputs, use_bias=bias, dtype=dtype, rngs=rngs)


def rms_norm(width: int, epsilon: float, *, dtype: str, rngs: nnx.Rngs) -> nnx.RMSNorm:
    return nnx.RMSNorm(width, epsilon=epsilon, dtype=dtype, rngs=rngs)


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


def rotation(angles: Float[Array, "... half"]) -> Float[Array, "... size"]:
    """Cosines, then sines. The barrier stops XLA from working them out again for every head."""
    return jax.lax.optimization_barrier(jnp.concatenate([jnp.cos(angles), jnp.sin(angles)], -1))


def rotate(
    x: Float[Array, "... time head size"], by: Float[Array, "... time size"]
) -> Float[Array, "... time head size"]:
    """Rotary position embedding, pairing each channel with the one half a head away."""
    first, second = jnp.split(x, 2, axis=-1)
    cos, sin = jnp.split(by[..., None, :], 2, axis=-1)
    turned = jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)
    return turned.astype(x.dtype)
