"""Success rates, and their 95% intervals."""

from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Bool, Float, Int

_Z_95 = 1.959964


def success_figures(
    won: Float[np.ndarray, " episode"], levels: Int[np.ndarray, " episode"]
) -> dict[str, Any]:
    """Returns the success rate and its interval. Episodes on one level are not independent."""
    rate, trials = float(won.mean()), _effective_trials(won, levels)
    interval = wilson_interval(rate * trials, trials)
    return {"success_rate": rate, "success_interval": list(interval), "n_episodes": len(won)}


def _effective_trials(
    won: Float[np.ndarray, " episode"], levels: Int[np.ndarray, " episode"]
) -> float:
    """Counts the independent episodes that would vary as much: from one a level to all."""
    _, level = np.unique(levels, return_inverse=True)
    rate, count = won.mean(), level.max() + 1
    if count in (1, len(won)) or rate in (0, 1):
        return float(count)
    by_level = np.bincount(level, won - rate)
    variance = (by_level**2).sum() * count / (count - 1) / len(won) ** 2
    return float(np.clip(rate * (1 - rate) / max(variance, 1e-12), count, len(won)))


def wilson_interval(successes: float, trials: float) -> tuple[float, float]:
    """Returns the 95% score interval, which stays honest at rates near 0 and 1."""
    centre = successes + _Z_95**2 / 2
    spread = _Z_95 * (successes * (trials - successes) / trials + _Z_95**2 / 4) ** 0.5
    low, high = ((centre + side * spread) / (trials + _Z_95**2) for side in (-1, 1))
    return 0.0 if successes == 0 else low, 1.0 if successes == trials else high


def paired_gain(
    before: Bool[ArrayLike, " level"], after: Bool[ArrayLike, " level"]
) -> tuple[float, float, float]:
    """Returns the rise in success on the same levels, and Agresti and Min's 95% interval."""
    change = np.asarray(after, int) - np.asarray(before, int)
    # Half an episode added to each of the four outcomes keeps small samples honest.
    won, lost, total = (change > 0).sum() + 0.5, (change < 0).sum() + 0.5, len(change) + 2
    centre = (won - lost) / total
    spread = _Z_95 * (won + lost - (won - lost) ** 2 / total) ** 0.5 / total
    return float(change.mean()), float(max(centre - spread, -1)), float(min(centre + spread, 1))
