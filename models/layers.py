"""Building blocks that the decoder and the vision towers share."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float


def linear(inputs: int, outputs: int, *, bias: bool, dtype: str, rngs: nnx.Rngs) -> nnx.Linear:
    return nnx.Linear(inputs, outputs, use_bias=bias, dtype=dtype, rngs=rngs)


def rms_norm(width: int, epsilon: float, *, dtype: str, rngs: nnx.Rngs) -> nnx.RMSNorm:
    return nnx.RMSNorm(width, epsilon=epsilon, dtype=dtype, rngs=rngs)


class GatedMLP(nnx.Module):
    def __init__(self, width: int, inner: int, *, bias: bool, dtype: str, rngs: nnx.Rngs) -> None:
        self.gate_proj = linear(width, inner, bias=bias, dtype=dtype, rngs=rngs)
        self.up_proj = linear(width, inner, bias=bias, dtype=dtype, rngs=rngs)
        self.down_proj = linear(inner, width, bias=bias, dtype=dtype, rngs=rngs)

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
