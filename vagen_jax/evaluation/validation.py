"""Plays the validation levels, which no training episode can have seen."""

from typing import Any

import numpy as np

from vagen_jax.evaluation.metrics import episode_metrics, users_metrics, wilson_interval
from vagen_jax.rollout.keys import Phase, episode_seeds
from vagen_jax.training.host_job import HostJob
from vagen_jax.training.job import Job, Player
from vagen_jax.training.rewards import Judged, judge


class Validation:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._levels, self._count, self.solution_lengths = job.validation_levels()

    @property
    def is_unseen(self) -> bool:
        """As far as we can know: what a seed means is up to its environment."""
        job, env = self._job, self._job.dialogue.env
        is_shared = isinstance(job, HostJob) and job.curriculum.shares_tasks()
        return not is_shared and (env is None or env.fixed_level is None)

    def reach_warning(self) -> str | None:
        """Says so if the move budget caps success, however well a policy plays."""
        if self.solution_lengths is None:
            return None
        env, turns = self._job.config.game, self._job.config.rollout.max_turns
        moves = min(turns * env.max_actions_per_step, env.max_steps)
        beyond = ((self.solution_lengths > moves) | (self.solution_lengths < 0)).sum()
        if not beyond:
            return None
        return (
            f"{beyond} of {len(self.solution_lengths)} validation levels need more than the "
            f"{moves} moves that rollout.max_turns, env.max_actions_per_step and "
            "env.max_steps allow"
        )

    def play(self, player: Player) -> Judged:
        job = self._job
        seeds = episode_seeds(job.config.seed, Phase.EVALUATION, 0, self._count)
        trajectory, episodes, _ = player(self._levels, seeds)
        return judge(job.config, job.dialogue, trajectory, job.judge, episodes)

    def metrics(self, judged: Judged) -> dict[str, float]:
        summary = self.summary(judged)
        low, high = summary["success_interval"]
        by_length = {
            f"success_length_{length}": group["success_rate"]
            for length, group in summary["by_solution_length"].items()
            if int(length) >= 0  # Otherwise the solver found no win.
        }
        return self.figures(judged) | {"success_low": low, "success_high": high} | by_length

    def figures(self, judged: Judged) -> dict[str, float]:
        job = self._job
        return episode_metrics(judged) | users_metrics(job.config, job.dialogue, judged)

    def summary(self, judged: Judged) -> dict[str, Any]:
        """An episode whose environment failed is no loss, and is counted apart."""
        success, counted = map(np.asarray, (judged.trajectory.success, judged.trajectory.counted))

        def by(labels: Any) -> dict[str, Any]:
            groups = () if labels is None else np.unique(labels[counted])
            return {str(each): _success(success[counted & (labels == each)]) for each in groups}

        return _success(success[counted]) | {
            "n_errors": int((~counted).sum()),
            "by_solution_length": by(self.solution_lengths),
            "by_source": by(judged.sources),
        }


def _success(won: np.ndarray) -> dict[str, Any]:
    return {
        "success_rate": float(won.mean()),
        "success_interval": list(wilson_interval(int(won.sum()), len(won))),
        "n_episodes": len(won),
    }
