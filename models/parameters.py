"""A policy's arrays by dotted name, the form in which they are sharded, saved and converted."""

from collections.abc import Callable, Mapping
from typing import Any

import jax

Weights = dict[str, jax.Array]


def map_named(
    function: Callable[[str, Any], Any], tree: Any, is_leaf: Callable[[Any], bool] | None = None
) -> Any:
    """Maps `function(dotted_name, leaf)` over a pytree."""
    return jax.tree.map_with_path(
        lambda path, leaf: function(_name(path), leaf), tree, is_leaf=is_leaf
    )


def named_leaves(tree: Any) -> dict[str, Any]:
    """Returns a pytree's leaves by dotted name, such as `decoder.norm.scale`."""
    return {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def with_weights(tree: Any, weights: Mapping[str, Any]) -> Any:
    """Returns `tree` with some arrays replaced. It shares the others, which are never copied."""
    return map_named(weights.get, tree)


def _name(path: tuple[Any, ...]) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".").removesuffix(".value")
