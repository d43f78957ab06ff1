"""Reads a win from rewards, for environments that do not say when they are won."""

from typing import Any


def is_won(total: Any, success_return: float, is_over: Any) -> Any:
    """Tells whether rewards add up to a win. An episode begins above a sum that is not positive."""
    return (total >= success_return) & (is_over | (success_return > 0))
