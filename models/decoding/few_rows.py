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
    def __init__(
        self, matrix: Float[Array, "outputs inputs"], bias: Float[Array, " outputs"] | None = None
    ) -> None:
        self.matrix, self.bias = nnx.data(matrix), nnx.data(bias)

    def __call__(self, x: Float[Array, "... inputs"]) -> Float[Array, "... outputs"]:
        # Without the barriers, XLA folds the transposes away and swaps the operands back.
        columns = jax.lax.optimization_barrier(x.reshape(-1, x.shape[-1]).T)
        product = jax.lax.optimization_barrier(self.matrix @ columns).T.reshape(*x.shape[:-1], -1)
        return product if self.bias is None else product + self.bias


def values_copied_for_few_rows(config: ModelConfig, platform: str) -> int:
    """Counts the values in the transposed copy, or returns 0 where that copy would not pay."""
    values = sum(
        array.size
        for name, array in named_leaves(abstract_policy(config)).items()
        if is_matrix(name) and name.startswith(("decoder.layers.", "lm_head."))
    )
    pays = platform == "cpu" and config.dtype == "float32" and values <= _MOST_COPIED_VALUES
    return values * pays


def for_few_rows(policy: Policy) -> Policy:
    """Transposes the matrices of a float32 policy that `for_decoding` has prepared."""

    def turned(kernel: Float[Array, "inputs outputs"], bias: Array | None = None) -> Any:
        return _WeightsFirst(jax.lax.optimization_barrier(kernel.T), bias)

    def is_dense(node: object) -> bool:
        return isinstance(node, Dense)

    copy, text = jax.tree.map(lambda leaf: leaf, policy), policy.config.decoder
    copy.decoder = jax.tree.map(
        lambda node: turned(node.kernel, node.bias) if is_dense(node) else node,
        policy.decoder,
        is_leaf=is_dense,
    )
    embedding = policy.decoder.embed_tokens.embedding[...]
    head: Any = _WeightsFirst(embedding) if text.tied_head else turned(policy.lm_head.kernel[...])
    copy.lm_head = head
    copy.config = replace(policy.config, decoder=replace(text, tied_head=False))
    return copy
