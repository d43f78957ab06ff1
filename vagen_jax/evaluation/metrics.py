"""The metrics of a batch of episodes, in a form that adds up over batches."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np

from vagen_jax.algorithms.meta_reasoning import seen_before
from vagen_jax.config.schema import Config
from vagen_jax.inputs import plugins
from vagen_jax.rollout.record.batch import Batch, Verdicts
from vagen_jax.rollout.record.history import Tally
from vagen_jax.rollout.sampling.distribution import THOUGHT
from vagen_jax.rollout.trajectory import Stop, Trajectory

_DESCRIBED = ("state_estimation", "transition_modeling")


def sum_tallies(parts: Iterable[Mapping[str, Tally]]) -> dict[str, Tally]:
    """Adds tallies by name."""
    sums: dict[str, Tally] = {}
    for name, (total, among) in (pair for part in parts for pair in part.items()):
        before = sums.get(name, Tally(0.0))
        count = None if among is None else among + (before.among or 0)
        sums[name] = Tally(before.total + total, count)
    return sums


def metrics_of(parts: Iterable[Mapping[str, Tally]]) -> dict[str, float]:
    """Turns tallies into means and totals. A mean of nothing is left out."""
    sums = sum_tallies(parts).items()
    return {name: total / (among or 1) for name, (total, among) in sums if among != 0}


def metrics_by_source(
    parts: Sequence[Mapping[str, Tally]], sources: Sequence[str | None]
) -> dict[str, float]:
    """Returns the metrics of all the parts. A mix of sources has each one's too, by its label."""
    metrics = metrics_of(parts)
    for label in sorted(map(str, set(sources))) if len(set(sources)) > 1 else ():
        own = metrics_of(compress(parts, [source == label for source in sources]))
        metrics |= {f"{label}/{name}": value for name, value in own.items()}
    return metrics


def episode_metrics(batch: Batch) -> dict[str, float]:
    """Returns the metrics of a scored batch."""
    sources = list(dict.fromkeys(each.source for each in batch.histories))
    masks = ([each.source == source for each in batch.histories] for source in sources)
    return metrics_by_source([tallies(batch.select(mask)) for mask in masks], sources)


def tallies(batch: Batch) -> dict[str, Tally]:
    """Returns a scored batch's metrics in a form that adds up over batches."""
    counted = batch.select(batch.trajectory.counted)
    assert counted.verdicts is not None
    ours = _trajectory_tallies(counted.trajectory, counted.verdicts) if len(counted) else {}
    return ours | sum_tallies(history.tallies() for history in batch.histories)


def users_metrics(config: Config, batch: Batch) -> dict[str, float]:
    """Calls the functions that the `metrics` key names."""
    trajectory = batch.select(batch.trajectory.counted).trajectory
    values = {path: plugins.load(path)(trajectory, batch.dialogue) for path in config.metrics}
    return {
        f"custom_{plugins.short_name(path)}": float(plugins.checked(path, value, ()))
        for path, value in values.items()
    }


def _trajectory_tallies(trajectory: Trajectory, verdicts: Verdicts) -> dict[str, Tally]:
    played = trajectory.played
    values: dict[str, Any] = {
        "success": trajectory.success,
        "format_rate": trajectory.format_valid[played],
        "cut_off_rate": trajectory.cut_off[played],
        "turns": played.sum(axis=1),
        "reply_tokens": trajectory.reply.length[played],
        **_thoughts(trajectory),
    }
    if trajectory.summary is not None:
        values["summaries"] = (trajectory.summary.length > 0).sum(axis=1)
    # What stands in for a missing score is no measurement, so its episode is left out.
    is_whole = {name: ~verdicts.missing[..., n].any(axis=1) for n, name in enumerate(_DESCRIBED)}
    values["reward"] = trajectory.rewards.total.sum(axis=1)[~verdicts.missing.any(axis=(1, 2))]
    for name, component in trajectory.rewards.components.items():
        values[f"reward_{name}"] = component.sum(axis=1)[is_whole.get(name, slice(None))]
    for index, name in enumerate(_DESCRIBED):
        for suffix, scores in (("f1", verdicts.f1), ("score", verdicts.scores)):
            values[f"{name}_{suffix}"] = scores[..., index][~np.isnan(scores[..., index])]
    values["repetition_rate"] = verdicts.penalised[~np.isnan(verdicts.scores)]
    for stop in (Stop.FAILURE, Stop.TURN_LIMIT, Stop.STEP_LIMIT, Stop.CONTEXT_LIMIT):
        values[f"stop_{stop.name.lower()}"] = trajectory.stop == stop
    figures = {name: Tally.of(own) for name, own in values.items()} | _wasted_actions(trajectory)
    if asked := int(verdicts.asked.sum()):
        figures["judge_failures"] = Tally(failures := float(verdicts.missing.sum()))
        figures["judge_failure_rate"] = Tally(failures, asked)
    return figures


def _wasted_actions(trajectory: Trajectory) -> dict[str, Tally]:
    """Counts invalid and repeated actions. A turn in which no move ran is one invalid action."""
    played, actions = trajectory.played, trajectory.action_words
    tried = float(np.maximum((trajectory.actions >= 0).sum(axis=-1), 1)[played].sum())
    idle = tried - float(trajectory.effective_moves[played].sum())
    pairs = np.concatenate([trajectory.fingerprints[:, :-1], actions.astype(np.uint32)], axis=-1)
    return {
        "invalid_action_rate": Tally(idle, tried),
        "repeated_action_rate": Tally.of(np.asarray(seen_before(pairs))[played]),
    }


def _thoughts(trajectory: Trajectory) -> dict[str, Any]:
    """Measures the thoughts, if a model sampled any in its thinking channel."""
    reply, played = trajectory.reply, trajectory.played
    if not (within := reply.grammar_state == THOUGHT).any():
        return {}
    return {
        "thought_tokens": within.sum(axis=-1)[played],
        "thought_cut_rate": (within & reply.forced).any(axis=-1)[played],
    }
