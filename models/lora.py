"""Low-rank adapters, with PEFT's scaling."""

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from vagen_jax.models.config import LoraConfig


class AdaptedLinear(nnx.Linear):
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
        return super().__call__(x) + (x @ down * self.scaling) @ up


def adaptable_linear(
    name: str,
    inputs: int,
    outputs: int,
    *,
    lora: LoraConfig | None,
    bias: bool,
    dtype: str,
    rngs: nnx.Rngs,
) -> nnx.Linear:
    """With an adapter if `lora` targets `name`."""
    if lora is not None and name in lora.targets:
        return AdaptedLinear(inputs, outputs, lora, bias=bias, dtype=dtype, rngs=rngs)
    return nnx.Linear(inputs, outputs, use_bias=bias, dtype=dtype, rngs=rngs)
