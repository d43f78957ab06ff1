"""Plays the validation levels, which no training episode can have seen."""

from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Float

from vagen_jax.collectors.collector import Player, ValidationLevels
from vagen_jax.config.schema import Config
from vagen_jax.envs_jax.game import Game
from vagen_jax.evaluation.intervals import paired_gain, wilson_interval
from vagen_jax.evaluation.metrics import episode_metrics, users_metrics
from vagen_jax.judge.judges import Judge
from vagen_jax.rewards.judging import add_rewards
from vagen_jax.rollout.record.batch import Batch
from vagen_jax.rollout.sampling.keys import Phase, episode_seeds


class Validation:
    """A run's validation levels, and the judge that scores the episodes played on them."""

    def __init__(self, config: Config, levels: ValidationLevels, judge: Judge | None) -> None:
        self._config, self._judge = config, judge
        self._levels, self.size, self.solution_lengths, self._may_be_seen = levels

    def is_unseen(self, env: Game | None) -> bool:
        """Tells whether training never plays these levels, as far as seeds and splits show."""
        is_shared = env is not None and (env.fixed_level is not None or env.shares_levels)
        return not (is_shared or self._may_be_seen)

    def reach_warning(self) -> str | None:
        """Warns if the move budget caps success, however well a policy plays."""
        if self.solution_lengths is None:
            return None
        env, turns = self._config.game, self._config.rollout.max_turns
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

    def play(self, player: Player, repeat: int = 0, chosen: Sequence[int] | None = None) -> Batch:
        """Plays and scores all the levels, or some. Each repeat has random numbers of its own."""
        levels = self._levels
        seeds = episode_seeds(self._config.seed, Phase.EVALUATION, repeat, self.size)
        if chosen is not None:
            seeds = seeds[list(chosen)]
            if isinstance(levels, list):
                levels = [levels[index] for index in chosen]
            else:
                levels = jax.tree.map(lambda leaf: leaf[list(chosen)], levels)
        return add_rewards(self._config, player(levels, seeds), self._judge)

    def metrics(self, batch: Batch) -> dict[str, float]:
        """Returns the metrics of all the levels, with the success rate's interval."""
        won, counted = batch.trajectory.success, batch.trajectory.counted
        low, high = wilson_interval(int(won.sum()), int(counted.sum()))
        figures = episode_metrics(batch) | users_metrics(self._config, batch)
        figures |= {"success_low": low, "success_high": high}
        if (lengths := self.solution_lengths) is not None:
            for length in np.unique(lengths[lengths >= 0]):  # Otherwise the solver found no win.
                figures[f"success_length_{length}"] = float(won[lengths == length].mean())
        return figures


def successes(batch: Batch) -> Float[np.ndarray, " episode"]:
    """Returns 1 for each win, 0 for each loss, and NaN for each episode that was left out."""
    return np.where(batch.trajectory.counted, batch.trajectory.success, np.nan)


def gain_metrics(
    before: Float[np.ndarray, " episode"], after: Float[np.ndarray, " episode"]
) -> dict[str, float]:
    """Returns the rise in success between two validations, on the levels that count in both."""
    if len(before) != len(after) or not (both := ~np.isnan(before + after)).any():
        return {}
    gain = paired_gain(before[both], after[both])
    return dict(zip(("gain", "gain_low", "gain_high"), gain, strict=True))
