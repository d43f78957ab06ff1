"""Plays the validation levels, which no training episode can have seen."""

from collections.abc import Sequence

import jax
import numpy as np

from vagen_jax.collectors.collector import Job, Player
from vagen_jax.collectors.host import HostJob
from vagen_jax.evaluation.intervals import wilson_interval
from vagen_jax.evaluation.metrics import episode_metrics, users_metrics
from vagen_jax.rewards.judged import Judged
from vagen_jax.rewards.judging import judge
from vagen_jax.rollout.sampling.keys import Phase, episode_seeds


class Validation:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._levels, self.size, self.solution_lengths = job.validation_levels()

    @property
    def is_unseen(self) -> bool:
        """As far as we can know: what a seed means is up to its environment."""
        job, env = self._job, self._job.dialogue.env
        is_shared = isinstance(job, HostJob) and job.curriculum.shares_tasks()
        return not is_shared and (
            env is None or (env.fixed_level is None and not env.shares_levels)
        )

    def reach_warning(self) -> str | None:
        """Says so if the move budget caps success, however well a policy plays."""
        if self.solution_lengths is None:
            return None
        env, turns = self._job.config.game, self._job.config.rollout.max_turns
        moves = min(turns * env.max_actions_per_step, env.max_steps)
        beyond = ((self.solution_lengths > moves) | (self.solution_lengths < 0)).sum()
        if not beyond:
            return None
        unsolved = ", or are beyond the solver" * bool((self.solution_lengths < 0).any())
        return (
            f"{beyond} of {len(self.solution_lengths)} validation levels need more than the "
            f"{moves} moves that rollout.max_turns, env.max_actions_per_step and "
            f"env.max_steps allow{unsolved}"
        )

    def play(self, player: Player, repeat: int = 0, chosen: Sequence[int] | None = None) -> Judged:
        """All the levels, or some. Each repeat has random numbers of its own."""
        job, levels = self._job, self._levels
        seeds = episode_seeds(job.config.seed, Phase.EVALUATION, repeat, self.size)
        if chosen is not None:
            seeds = seeds[list(chosen)]
            if isinstance(levels, list):
                levels = [levels[index] for index in chosen]
            else:
                levels = jax.tree.map(lambda leaf: leaf[list(chosen)], levels)
        trajectory, episodes, _ = player(levels, seeds)
        return judge(job.config, job.dialogue, trajectory, job.judge, episodes)

    def metrics(self, judged: Judged) -> dict[str, float]:
        """An episode that failed through no fault of the policy's is no loss, and is left out."""
        job, (won, counted) = self._job, (judged.trajectory.success, judged.trajectory.counted)
        low, high = wilson_interval(int(won.sum()), int(counted.sum()))
        figures = episode_metrics(judged) | users_metrics(job.config, job.dialogue, judged)
        figures |= {"success_low": low, "success_high": high}
        if (lengths := self.solution_lengths) is not None:
            for length in np.unique(lengths[lengths >= 0]):  # Otherwise the solver found no win.
                figures[f"success_length_{length}"] = float(won[lengths == length].mean())
        return figures
