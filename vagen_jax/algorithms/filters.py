"""Filters that give each group a factor for its advantages. A factor of 0 drops the group."""

import math

import numpy as np
from jaxtyping import Float


def reward_variance(
    totals: Float[np.ndarray, "group episode"], top_k: float = 0.2
) -> Float[np.ndarray, " group"]:
    """Keeps the `top_k` share of groups whose total rewards vary most, and at least one."""
    return _keep(_variances(totals), max(1, math.ceil(round(top_k * len(totals), 9))))


def reward_variance_top_p(
    totals: Float[np.ndarray, "group episode"], top_p: float = 0.9
) -> Float[np.ndarray, " group"]:
    """Keeps the fewest groups that hold `top_p` of the variance, or all if there is none.

    A kept group's factor is the square root of the share of groups that are kept.
    """
    variances = _variances(totals)
    held = np.cumsum(np.sort(variances)[::-1])
    count = 1 + int((held < top_p * held[-1]).sum()) if held[-1] else len(totals)
    return _keep(variances, count) * math.sqrt(count / len(totals))


def _variances(totals: Float[np.ndarray, "group episode"]) -> Float[np.ndarray, " group"]:
    totals = np.asarray(totals, np.float64)
    return (totals - totals[:, :1]).var(axis=1)  # So that equal rewards give exactly 0.


def _keep(variances: Float[np.ndarray, " group"], count: int) -> Float[np.ndarray, " group"]:
    """Returns 1 for the `count` groups that vary most, and 0 for the others."""
    return (np.argsort(np.argsort(-variances, kind="stable")) < count).astype(float)
