"""Figures that describe a batch of episodes."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Bool

from vagen_jax import plugins
from vagen_jax.algorithms.meta_reasoning import seen_before
from vagen_jax.config.schema import Config
from vagen_jax.rollout.dialogue import Dialogue
from vagen_jax.rollout.distribution import THOUGHT
from vagen_jax.rollout.host.episode import Episode
from vagen_jax.rollout.trajectory import Stop, Trajectory
from vagen_jax.training.rewards import Judged

_Z_95 = 1.959964
_DESCRIBED = ("state_estimation", "transition_modeling")


def episode_metrics(judged: Judged) -> dict[str, float]:
    """If a batch mixes environments, also each one's figures, under its label."""
    metrics = _of_episodes(judged)
    if (sources := judged.sources) is not None and len(labels := np.unique(sources)) > 1:
        for label in labels:
            own = _of_episodes(judged.only(sources == label))
            metrics |= {f"{label}/{name}": value for name, value in own.items()}
    return metrics


def _of_episodes(judged: Judged) -> dict[str, float]:
    if judged.episodes is None:
        return _of_counted(judged)
    counted = np.asarray(judged.trajectory.counted)
    errors = {"environment_errors": float((~counted).sum())}
    if not counted.any():
        return errors
    return _reported(judged.episodes) | _of_counted(judged.only(counted)) | errors


def _reported(episodes: Sequence[Episode]) -> dict[str, float]:
    """The means of the environments' own figures: of every turn, and of each episode's last."""
    groups = [view.metrics("turn_metrics") for each in episodes for view in each.views[1:]]
    groups += [each.views[-1].metrics("traj_metrics") for each in episodes if each.views]
    values = defaultdict(list)
    for name, value in (pair for group in groups for pair in group.items()):
        if isinstance(value, int | float):
            values[f"env_{name}"].append(float(value))
    return {name: float(np.mean(own)) for name, own in values.items()}


def _of_counted(judged: Judged) -> dict[str, float]:
    trajectory, played = judged.trajectory, judged.trajectory.played
    metrics: dict[str, Any] = {
        "success": trajectory.success.mean(),
        "format_rate": trajectory.format_valid[played].mean(),
        "cut_off_rate": trajectory.cut_off[played].mean(),
        "turns": played.sum(axis=1).mean(),
        "reply_tokens": trajectory.reply.length[played].mean(),
        **_wasted_actions(trajectory),
        **_thoughts(trajectory),
    }
    if trajectory.summary is not None:
        metrics["summaries"] = (trajectory.summary.length > 0).sum(axis=1).mean()
    # What stands in for a missing score is no measurement, so its episode is left out.
    is_whole = {name: ~judged.missing[..., n].any(axis=1) for n, name in enumerate(_DESCRIBED)}
    means = {"reward": trajectory.rewards.total.sum(axis=1)[~judged.missing.any(axis=(1, 2))]}
    for name, component in trajectory.rewards.components.items():
        means[f"reward_{name}"] = component.sum(axis=1)[is_whole.get(name, slice(None))]
    for index, name in enumerate(_DESCRIBED):
        for suffix, scores in (("f1", judged.f1), ("score", judged.scores)):
            means[f"{name}_{suffix}"] = scores[..., index][~np.isnan(scores[..., index])]
    means["repetition_rate"] = judged.penalised[~np.isnan(judged.scores)]
    metrics |= {name: values.mean() for name, values in means.items() if len(values)}
    if judged.places:
        metrics |= {
            "judge_failures": judged.missing.sum(),
            "judge_failure_rate": judged.failure_rate,
        }
    for stop in (Stop.FAILURE, Stop.TURN_LIMIT, Stop.STEP_LIMIT, Stop.CONTEXT_LIMIT):
        metrics[f"stop_{stop.name.lower()}"] = (trajectory.stop == stop).mean()
    return {name: float(value) for name, value in metrics.items()}


def users_metrics(config: Config, dialogue: Dialogue, judged: Judged) -> dict[str, float]:
    trajectory = judged.only(np.asarray(judged.trajectory.counted)).trajectory
    values = {path: plugins.load(path)(trajectory, dialogue) for path in config.metrics}
    return {
        f"custom_{plugins.short_name(path)}": float(plugins.checked(path, value, ()))
        for path, value in values.items()
    }


def _wasted_actions(trajectory: Trajectory) -> dict[str, Any]:
    """A turn in which no move ran counts as one invalid action."""
    played, actions = trajectory.played, trajectory.action_words
    tried = np.maximum((trajectory.actions >= 0).sum(axis=-1), 1)[played].sum()
    pairs = np.concatenate([trajectory.fingerprints[:, :-1], actions.astype(np.uint32)], axis=-1)
    return {
        "invalid_action_rate": 1 - trajectory.effective_moves[played].sum() / tried,
        "repeated_action_rate": np.asarray(seen_before(pairs))[played].mean(),
    }


def _thoughts(trajectory: Trajectory) -> dict[str, Any]:
    """Nothing unless a model sampled them in its thinking channel."""
    reply, played = trajectory.reply, trajectory.played
    if not (within := reply.grammar_state == THOUGHT).any():
        return {}
    return {
        "thought_tokens": within.sum(axis=-1)[played].mean(),
        "thought_cut_rate": (within & reply.forced).any(axis=-1)[played].mean(),
    }


def wilson_interval(successes: int, trials: int) -> tuple[float, float]:
    """The 95% score interval, which stays honest at rates near 0 and 1."""
    centre = successes + _Z_95**2 / 2
    spread = _Z_95 * (successes * (trials - successes) / trials + _Z_95**2 / 4) ** 0.5
    low, high = ((centre + side * spread) / (trials + _Z_95**2) for side in (-1, 1))
    return 0.0 if successes == 0 else low, 1.0 if successes == trials else high


def paired_gain(
    before: Bool[ArrayLike, " level"], after: Bool[ArrayLike, " level"]
) -> tuple[float, float, float]:
    """The rise in success on the same levels, and Agresti and Min's 95% interval for it."""
    change = np.asarray(after, int) - np.asarray(before, int)
    # Half an episode added to each of the four outcomes keeps small samples honest.
    won, lost, total = (change > 0).sum() + 0.5, (change < 0).sum() + 0.5, len(change) + 2
    centre = (won - lost) / total
    spread = _Z_95 * (won + lost - (won - lost) ** 2 / total) ** 0.5 / total
    return float(change.mean()), float(max(centre - spread, -1)), float(min(centre + spread, 1))
