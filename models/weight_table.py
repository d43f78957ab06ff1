"""The two-way table between our parameters and transformers' tensors."""

import math
import re
from typing import NamedTuple

import numpy as np

from vagen_jax.models.config import ModelConfig, is_adapter_or_value_head, is_of_experts
from vagen_jax.models.families import family_named
from vagen_jax.models.family import Renames
from vagen_jax.models.layers.int8 import SCALE
from vagen_jax.models.parameters import named_leaves
from vagen_jax.models.policy import abstract_policy

_HEAD = "lm_head.weight"
_LEAF_NAMES = ((r"\.(kernel|scale|excess|embedding)$", ".weight"),)


class Layout(NamedTuple):
    """One way to store a parameter: as one tensor, or as several that are stacked in order."""

    keys: tuple[str, ...]
    shape: tuple[int, ...]  # Of each tensor.
    axes: tuple[int, ...]  # Our array is transposed by these, and then only reshaped.

    def tensors(self, array: np.ndarray) -> dict[str, np.ndarray]:
        """Returns our array in this layout."""
        return dict(
            zip(self.keys, array.transpose(self.axes).reshape(-1, *self.shape), strict=True)
        )


class Entry(NamedTuple):
    """The names, shape and layout that one of our parameters has in transformers."""

    in_module: str  # The name in transformers' model.
    published: str  # The name in the publisher's files, which old and new loaders all accept.
    shape: tuple[int, ...]  # Theirs.
    axes: tuple[int, ...]  # Transposing our array by these, and then reshaping it, gives theirs.
    rearranged: Layout | None = None  # The publisher's files have experts in a layout of their own.

    @property
    def file_layout(self) -> Layout:
        return self.rearranged or Layout((self.published,), self.shape, self.axes)


def weight_table(config: ModelConfig) -> dict[str, Entry]:
    """Returns an entry for each of our parameters but adapters, scales and the value head."""
    family, table = family_named(config.family), {}
    for name, array in named_leaves(abstract_policy(config)).items():
        if is_adapter_or_value_head(name) or name.endswith(SCALE):
            continue
        in_module = _rename(name, family.to_modules + _LEAF_NAMES)
        names, axes = (
            (in_module, _rename(in_module, family.to_published)),
            _their_axes(name, array.ndim),
        )
        table[name] = Entry(*names, tuple(array.shape[axis] for axis in axes), axes)
        if is_of_experts(name):
            table[name] = _of_experts(*names, array.shape, family.stacks_experts)
    return table


def _of_experts(in_module: str, published: str, shape: tuple[int, ...], is_stacked: bool) -> Entry:
    count, inputs, *outputs = shape
    axes, rows = (0, *range(2, len(shape)), 1), math.prod(outputs)
    entry = Entry(in_module, published, (count, rows, inputs), axes)
    if is_stacked:  # transformers tells the two apart by shape, and takes a square one as its own.
        as_ours = Layout((published,), (count, inputs, rows), tuple(range(len(shape))))
        return entry if rows == inputs else entry._replace(rearranged=as_ours)
    layer, _, kind = published.rpartition(".")
    parts = ("gate_proj", "up_proj") if kind == "gate_up_proj" else (kind,)
    keys = tuple(f"{layer}.{expert}.{part}.weight" for expert in range(count) for part in parts)
    return entry._replace(rearranged=Layout(keys, (outputs[-1], inputs), axes))


def layouts_of(entry: Entry, config: ModelConfig) -> list[Layout]:
    """Returns each layout that files may have a parameter in. The publisher's comes first."""
    published, renames = entry.file_layout, family_named(config.family).to_resaved
    resaved = published._replace(keys=tuple(_rename(key, renames) for key in published.keys))
    return [published, resaved, Layout((entry.in_module,), entry.shape, entry.axes)]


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
