"""The two-way table between our parameters and transformers' tensors."""

import re
from typing import NamedTuple

from vagen_jax.models.config import ModelConfig, is_adapter_or_value_head
from vagen_jax.models.families import family_named
from vagen_jax.models.family import Renames
from vagen_jax.models.parameters import named_leaves
from vagen_jax.models.policy import abstract_policy

_HEAD = "lm_head.weight"
_LEAF_NAMES = ((r"\.(kernel|scale|excess|embedding)$", ".weight"),)


class Entry(NamedTuple):
    """The names, shape and layout that one of our parameters has in transformers."""

    in_module: str  # The name in transformers' model.
    published: str  # The name in the publisher's files, which old and new loaders all accept.
    shape: tuple[int, ...]  # Theirs.
    axes: tuple[int, ...]  # Transposing our array by these gives theirs.


def weight_table(config: ModelConfig) -> dict[str, Entry]:
    """Returns an entry for each of our parameters but the adapters and the value head."""
    family, table = family_named(config.family), {}
    for name, array in named_leaves(abstract_policy(config)).items():
        if not is_adapter_or_value_head(name):
            in_module = _rename(name, family.to_modules + _LEAF_NAMES)
            axes = _their_axes(name, array.ndim)
            shape = tuple(array.shape[axis] for axis in axes)
            table[name] = Entry(in_module, _rename(in_module, family.to_published), shape, axes)
    return table


def head_names(config: ModelConfig) -> tuple[str, str]:
    """Returns the two names that the output layer may be stored under, even where it is tied."""
    return _HEAD, _rename(_HEAD, family_named(config.family).to_published)


def _rename(name: str, renames: Renames) -> str:
    for pattern, replacement in renames:
        name = re.sub(pattern, replacement, name)
    return name


def _their_axes(name: str, rank: int) -> tuple[int, ...]:
    if rank > 3:  # A convolution: outputs, then channels, then the rest.
        return (rank - 1, rank - 2, *range(rank - 2))
    return (1, 0) if name.endswith(".kernel") else tuple(range(rank))
