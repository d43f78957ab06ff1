"""The control that shows whether it is the rewards which teach."""

from dataclasses import replace

import jax
import numpy as np

from vagen_jax.rollout.trajectory import Trajectory


def shuffled(trajectory: Trajectory, generator: np.random.Generator) -> Trajectory:
    """The batch's rewards, dealt out at random among its turns.

    They are centred too. Otherwise more turns would earn more, which is a signal.
    """
    played = np.asarray(trajectory.played)

    def deal(component: np.ndarray) -> np.ndarray:
        dealt = np.zeros_like(component)
        dealt[played] = component[played][order] - component[played].mean()
        return dealt

    order = generator.permutation(played.sum())
    return replace(trajectory, rewards=jax.tree.map(deal, trajectory.rewards))
