"""DAPO's dynamic sampling: groups whose rewards are all equal give way to those of other levels."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from jaxtyping import Bool

from vagen_jax.collectors.collector import Collector
from vagen_jax.config.schema import Config
from vagen_jax.rewards.judging import add_rewards
from vagen_jax.rollout.record.batch import Batch, Slots

_ROUNDING = 1e-5


def with_varied_groups(config: Config, collector: Collector, play: Callable[[int], Batch]) -> Batch:
    """Returns a batch of the usual size. `play` gives one for each try, so nothing new compiles.

    If the tries run out, the tied groups that are left keep their places.
    """
    batches = [first := play(0)]
    chosen = np.arange(len(first)).reshape(-1, config.group_size)  # Among all tries' episodes.
    tied = np.flatnonzero(~_is_varied(config, first))
    while len(tied) and len(batches) < config.filter.max_tries:
        batches.append(play(len(batches)))
        found = np.flatnonzero(_is_varied(config, batches[-1]))[: len(tied)]
        starts = (len(batches) - 1) * len(first) + found * config.group_size
        chosen[tied[: len(found)]] = starts[:, None] + np.arange(config.group_size)
        tied = tied[len(found) :]
    trajectory = first.trajectory
    figures = {
        "success": float(trajectory.success[trajectory.counted].mean()),
        "tries": len(batches),
        "tied_share": len(tied) / len(chosen),
    }
    played = [history for batch in batches for history in batch.histories]
    return replace(
        collector.gathered(batches, chosen.ravel()) if len(batches) > 1 else first,
        seconds={name: sum(each.seconds[name] for each in batches) for name in first.seconds},
        slots={name: Slots.total(each.slots[name] for each in batches) for name in first.slots},
        sampling=figures,
        dropped=[played[index] for index in np.setdiff1d(np.arange(len(played)), chosen)],
    )


def _is_varied(config: Config, batch: Batch) -> Bool[np.ndarray, " group"]:
    """Compares all rewards but the judge's, which would be paid for on groups that are dropped."""
    trajectory = add_rewards(config.changed(judge={"kind": "none"}), batch, None).trajectory
    totals = np.asarray(trajectory.rewards.total).sum(axis=1).reshape(-1, config.group_size)
    counted = np.reshape(trajectory.counted, totals.shape)
    highest = totals.max(axis=1, where=counted, initial=-np.inf)
    lowest = totals.min(axis=1, where=counted, initial=np.inf)
    return highest - lowest > _ROUNDING * abs(totals).max(axis=1)
