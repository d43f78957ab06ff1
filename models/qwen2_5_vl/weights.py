"""The two-way table between our parameters and transformers' Qwen2.5-VL state dict."""

import re
from collections.abc import Mapping

import numpy as np

from vagen_jax.models.parameters import map_named, named_leaves
from vagen_jax.models.policy import Policy

_RENAMES = (
    (r"^decoder\.", "model.language_model."),
    (r"^visual\.", "model.visual."),
    (r"merger\.expand", "merger.mlp.0"),
    (r"merger\.project", "merger.mlp.2"),
    (r"patch_embed$", "patch_embed.proj.weight"),
    (r"\.(kernel|scale|embedding)$", ".weight"),
)


def to_state_dict(policy: Policy) -> dict[str, np.ndarray]:
    """Every array but the value head, which transformers' model does not have."""
    return {
        _their_name(name): np.asarray(array).transpose(_their_axes(name, array.ndim))
        for name, array in named_leaves(policy).items()
        if not name.startswith("value_head")
    }


def from_state_dict(policy: Policy, tensors: Mapping[str, np.ndarray]) -> Policy:
    """`policy` with its weights replaced. It keeps its value head."""

    def replace(name: str, array: np.ndarray) -> np.ndarray:
        if name.startswith("value_head"):
            return array
        return tensors[_their_name(name)].transpose(np.argsort(_their_axes(name, array.ndim)))

    return map_named(replace, policy)


def _their_name(name: str) -> str:
    for pattern, replacement in _RENAMES:
        name = re.sub(pattern, replacement, name)
    return name


def _their_axes(name: str, rank: int) -> tuple[int, ...]:
    if name.endswith("patch_embed"):
        return (4, 3, 0, 1, 2)
    return (1, 0) if name.endswith(".kernel") else tuple(range(rank))
