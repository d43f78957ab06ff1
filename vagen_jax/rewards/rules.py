"""Rewards by rule: the format penalty, RLVMR's, and the user's own."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from vagen_jax.algorithms import meta_rewards
from vagen_jax.config.schema import Config
from vagen_jax.inputs import plugins
from vagen_jax.rollout.dialogue import Dialogue
from vagen_jax.rollout.trajectory import Trajectory

FORMAT_PENALTY, META_REASONING = "format_penalty", "meta_reasoning"


def rewards_by_rule(config: Config, dialogue: Dialogue, trajectory: Trajectory) -> dict[str, Any]:
    """Returns the rewards of the rules that are switched on, by name, each as [episode, turn]."""
    algorithm, played, rewards = config.algorithm, trajectory.played, {}
    if penalty := config.rewards.penalty(algorithm.estimator):
        rewards[FORMAT_PENALTY] = np.where(played & ~trajectory.format_valid, -penalty, 0)
    if any(amounts := config.rewards.meta_reasoning_rewards(algorithm.estimator)):
        failed = ~trajectory.format_valid | (trajectory.effective_moves == 0)
        turns = trajectory.tag, trajectory.action_words, failed, trajectory.fingerprints
        rewards[META_REASONING] = meta_rewards(
            *turns, trajectory.success, *amounts, as_released=algorithm.as_released
        )
    for path in config.rewards.rules:
        paid = plugins.checked(path, plugins.load(path)(trajectory, dialogue), played.shape, played)
        rewards[f"custom_{plugins.short_name(path)}"] = paid
    return {name: np.asarray(paid, np.float32) for name, paid in rewards.items()}


def with_shuffled_rewards(trajectory: Trajectory, generator: np.random.Generator) -> Trajectory:
    """Deals the rewards out at random among the turns, as a control experiment.

    They are centred too. Otherwise more turns would earn more, which is a signal.
    """
    played = np.asarray(trajectory.played)
    order = generator.permutation(played.sum())

    def deal(component: np.ndarray) -> np.ndarray:
        dealt = np.zeros_like(component)
        dealt[played] = component[played][order] - component[played].mean()
        return dealt

    return replace(trajectory, rewards=jax.tree.map(deal, trajectory.rewards))
