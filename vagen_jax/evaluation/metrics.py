"""Figures that describe a batch of episodes."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from vagen_jax.algorithms.meta_reasoning import seen_before
from vagen_jax.config.schema import Config
from vagen_jax.inputs import plugins
from vagen_jax.rewards.judged import Judged
from vagen_jax.rollout.dialogue import Dialogue
from vagen_jax.rollout.host.episode import Episode
from vagen_jax.rollout.sampling.distribution import THOUGHT
from vagen_jax.rollout.trajectory import Stop, Trajectory

_DESCRIBED = ("state_estimation", "transition_modeling")


class Tally(NamedTuple):
    """A mean in a form that adds up over batches. Without a count it is a plain total."""

    total: float
    among: float | None = None

    @classmethod
    def of(cls, values: Any) -> "Tally":
        return cls(float(np.sum(values, dtype=float)), float(np.size(values)))


Tallies = Mapping[str, Tally]


def figures_of(parts: Iterable[Tallies]) -> dict[str, float]:
    """A mean of nothing is left out."""
    by_name = defaultdict(list)
    for name, tally in (pair for part in parts for pair in part.items()):
        by_name[name].append(tally)
    figures = {}
    for name, own in by_name.items():
        total, among = sum(each.total for each in own), sum(each.among or 0 for each in own)
        if among or own[0].among is None:
            figures[name] = total / (among or 1)
    return figures


def episode_metrics(judged: Judged) -> dict[str, float]:
    """If a batch mixes environments, also each one's figures, under its label."""
    metrics = figures_of([tallies(judged)])
    if (sources := judged.sources) is not None and len(labels := np.unique(sources)) > 1:
        for label in labels:
            own = figures_of([tallies(judged.only(sources == label))])
            metrics |= {f"{label}/{name}": value for name, value in own.items()}
    return metrics


def tallies(judged: Judged) -> dict[str, Tally]:
    if judged.episodes is None:
        return _of_counted(judged)
    counted = np.asarray(judged.trajectory.counted)
    is_broken = np.asarray(judged.trajectory.stop == Stop.BROKEN)
    errors = {
        "environment_errors": Tally(float((~counted | is_broken).sum())),
        "stop_broken": Tally.of(is_broken[counted]),
    }
    if not counted.any():
        return errors
    figures = _reported(judged.episodes) | _of_counted(judged.only(counted)) | errors
    return figures | _as_the_api_counts([each for each in judged.episodes if each.usage])


def users_metrics(config: Config, dialogue: Dialogue, judged: Judged) -> dict[str, float]:
    trajectory = judged.only(np.asarray(judged.trajectory.counted)).trajectory
    values = {path: plugins.load(path)(trajectory, dialogue) for path in config.metrics}
    return {
        f"custom_{plugins.short_name(path)}": float(plugins.checked(path, value, ()))
        for path, value in values.items()
    }


def _reported(episodes: Sequence[Episode]) -> dict[str, Tally]:
    """The environments' own figures: of every turn, and of each episode's last."""
    groups = [view.metrics("turn_metrics") for each in episodes for view in each.views[1:]]
    lasts = (each.views[-1 - (each.stop is Stop.BROKEN)] for each in episodes if each.views)
    groups += [view.metrics("traj_metrics") for view in lasts]
    values = defaultdict(list)
    for name, value in (pair for group in groups for pair in group.items()):
        if isinstance(value, int | float):
            values[f"env_{name}"].append(float(value))
    return {name: Tally.of(own) for name, own in values.items()}


def _as_the_api_counts(episodes: Sequence[Episode]) -> dict[str, Tally]:
    used = [each for episode in episodes for each in episode.usage]
    if not used:
        return {}
    return {
        "reply_tokens": Tally.of([each.written for each in used if not each.is_summary]),
        "api_input_tokens": Tally(sum(each.read for each in used)),
        "api_output_tokens": Tally(sum(each.written for each in used)),
    }


def _of_counted(judged: Judged) -> dict[str, Tally]:
    trajectory, played = judged.trajectory, judged.trajectory.played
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
    is_whole = {name: ~judged.missing[..., n].any(axis=1) for n, name in enumerate(_DESCRIBED)}
    values["reward"] = trajectory.rewards.total.sum(axis=1)[~judged.missing.any(axis=(1, 2))]
    for name, component in trajectory.rewards.components.items():
        values[f"reward_{name}"] = component.sum(axis=1)[is_whole.get(name, slice(None))]
    for index, name in enumerate(_DESCRIBED):
        for suffix, scores in (("f1", judged.f1), ("score", judged.scores)):
            values[f"{name}_{suffix}"] = scores[..., index][~np.isnan(scores[..., index])]
    values["repetition_rate"] = judged.penalised[~np.isnan(judged.scores)]
    for stop in (Stop.FAILURE, Stop.TURN_LIMIT, Stop.STEP_LIMIT, Stop.CONTEXT_LIMIT):
        values[f"stop_{stop.name.lower()}"] = trajectory.stop == stop
    figures = {name: Tally.of(own) for name, own in values.items()} | _wasted_actions(trajectory)
    if judged.places:
        figures["judge_failures"] = Tally(failures := float(judged.missing.sum()))
        figures["judge_failure_rate"] = Tally(failures, len(judged.places))
    return figures


def _wasted_actions(trajectory: Trajectory) -> dict[str, Tally]:
    """A turn in which no move ran counts as one invalid action."""
    played, actions = trajectory.played, trajectory.action_words
    tried = float(np.maximum((trajectory.actions >= 0).sum(axis=-1), 1)[played].sum())
    idle = tried - float(trajectory.effective_moves[played].sum())
    pairs = np.concatenate([trajectory.fingerprints[:, :-1], actions.astype(np.uint32)], axis=-1)
    return {
        "invalid_action_rate": Tally(idle, tried),
        "repeated_action_rate": Tally.of(np.asarray(seen_before(pairs))[played]),
    }


def _thoughts(trajectory: Trajectory) -> dict[str, Any]:
    """Nothing unless a model sampled them in its thinking channel."""
    reply, played = trajectory.reply, trajectory.played
    if not (within := reply.grammar_state == THOUGHT).any():
        return {}
    return {
        "thought_tokens": within.sum(axis=-1)[played],
        "thought_cut_rate": (within & reply.forced).any(axis=-1)[played],
    }
