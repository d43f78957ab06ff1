"""Decoding's matrices, laid out for a CPU to multiply with a few rows at a time.

XLA's CPU kernels repack the right operand of every product, which for one token costs as much as
the product itself. With the weights on the left, only the activations are repacked.
"""

from dataclasses import replace
from typing import Any

import jax
from flax import nnx
from jaxtyping import Array, Float

from vagen_jax.models.config import ModelConfig, is_matrix
from vagen_jax.models.decoding.weights import Dense
from vagen_jax.models.parameters import named_leaves
from vagen_jax.models.policy import Policy, abstract_policy

_MOST_COPIED_VALUES = 2**29  # Beyond 2 GiB, the memory is worth more than the time.


class _WeightsFirst(nnx.Module):
    """A linear layer that multiplies with its weights as the left operand."""

    def __init__(
        self, matrix: Float[Array, "outputs inputs"], bias: Float[Array, " outputs"] | None = None
    ) -> None:
        self.matrix, self.bias = nnx.data(matrix), nnx.data(bias)

    def __call__(self, x: Float[Array, "... inputs"]) -> Float[Array, "... outputs"]:
        # Without the barriers, XLA folds the transposes away and swaps the operands back.
        columns = jax.lax.optimization_barrier(x.reshape(-1, x.shape[-1]).T)
        product = jax.lax.optimization_barrier(self.matrix @ columns).T.reshape(*x.shape[:-1], -1)
        return product if self.bias is None else product + self.bias


def transposed_copy_size(config: ModelConfig, platform: str) -> int:
    """Counts the values in the transposed copy, or returns 0 where that copy would not pay."""
    values = sum(
        array.size
        for name, array in named_leaves(abstract_policy(config)).items()
        if is_matrix(name) and name.startswith(("decoder.layers.", "lm_head."))
    )
    pays = platform == "cpu" and config.dtype == "float32" and values <= _MOST_COPIED_VALUES
    return values if pays else 0


def transpose_for_cpu(policy: Policy) -> Policy:
    """Transposes the matrices of a float32 policy that `for_decoding` has prepared."""

    def transposed(node: Any) -> Any:
        if not isinstance(node, Dense):
            return node
        return _WeightsFirst(jax.lax.optimization_barrier(node.kernel.T), node.bias)

    copy, text = jax.tree.map(lambda leaf: leaf, policy), policy.config.decoder
    copy.decoder = jax.tree.map(transposed, policy.decoder, is_leaf=lambda n: isinstance(n, Dense))
    if text.tied_head:
        head: Any = _WeightsFirst(policy.decoder.embed_tokens.embedding[...])
    else:
        head = transposed(Dense(policy.lm_head.kernel[...], None))
    copy.lm_head = head
    copy.config = replace(policy.config, decoder=replace(text, tied_head=False))
    return copy
