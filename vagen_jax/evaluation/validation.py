"""Plays the validation levels, which no training episode can have seen."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Int

from vagen_jax.envs_jax.grid import GridEnv, State
from vagen_jax.envs_jax.levels import check_levels_exist, distinct_levels
from vagen_jax.evaluation.metrics import episode_metrics, users_metrics, wilson_interval
from vagen_jax.rollout.keys import Phase, episode_seeds
from vagen_jax.training.job import Job, Player
from vagen_jax.training.rewards import Judged, judge


class Validation:
    def __init__(self, job: Job) -> None:
        self._job, env = job, job.dialogue.env
        check_levels_exist(env, "val")
        self._levels = distinct_levels(env, "val", job.config.val.episodes)
        self.solution_lengths = np.asarray(_solution_lengths(env, self._levels))

    def reach_warning(self) -> str | None:
        """Says so if the move budget caps success, however well a policy plays."""
        env, turns = self._job.config.env, self._job.config.rollout.max_turns
        moves = min(turns * env.max_actions_per_step, env.max_steps)
        beyond = (self.solution_lengths > moves).sum()
        if not beyond:
            return None
        return (
            f"{beyond} of {len(self.solution_lengths)} validation levels need more than the "
            f"{moves} moves that rollout.max_turns, env.max_actions_per_step and "
            "env.max_steps allow"
        )

    def play(self, player: Player) -> Judged:
        """In batches of the training size, so that training's compiled rollout serves."""
        config = self._job.config
        count, batch = config.val.episodes, config.train.batch_size
        inputs = self._levels, episode_seeds(config.seed, Phase.EVALUATION, 0, count)
        parts = []
        for first in range(0, count, batch):
            chosen = np.arange(first, first + batch) % count
            played = player(*jax.tree.map(partial(_rows, chosen), inputs))
            parts.append(jax.device_get(replace(played, images=None)))
        trajectory = jax.tree.map(lambda *leaves: np.concatenate(leaves)[:count], *parts)
        return judge(config, self._job.dialogue, trajectory, self._job.judge)

    def metrics(self, judged: Judged) -> dict[str, float]:
        summary = self.summary(judged)
        low, high = summary["success_interval"]
        by_length = {
            f"success_length_{length}": group["success_rate"]
            for length, group in summary["by_solution_length"].items()
        }
        return self.figures(judged) | {"success_low": low, "success_high": high} | by_length

    def figures(self, judged: Judged) -> dict[str, float]:
        job = self._job
        return episode_metrics(judged) | users_metrics(job.config, job.dialogue, judged.trajectory)

    def summary(self, judged: Judged) -> dict[str, Any]:
        success, lengths = np.asarray(judged.trajectory.success), self.solution_lengths
        by_length = {str(n): _success(success[lengths == n]) for n in np.unique(lengths)}
        return _success(success) | {"by_solution_length": by_length}


def _rows(chosen: np.ndarray, array: np.ndarray) -> np.ndarray:
    return array[chosen]


def _success(won: np.ndarray) -> dict[str, Any]:
    return {
        "success_rate": float(won.mean()),
        "success_interval": list(wilson_interval(int(won.sum()), len(won))),
        "n_episodes": len(won),
    }


@partial(jax.jit, static_argnums=0)
def _solution_lengths(env: GridEnv, levels: State) -> Int[Array, " level"]:
    most = max(env.config.solution_range[1], env.config.max_steps if env.fixed_level else 0)
    return jax.vmap(lambda level: env.solve(level, most).length)(levels)
