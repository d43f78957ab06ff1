"""Adds a reward that charges for each token of a reply.

python examples/custom_reward.py [key=value ...]
"""

import sys

from vagen_jax import Trainer, load_config
from vagen_jax.rollout.dialogue import Dialogue
from vagen_jax.rollout.trajectory import Trajectory


def brevity(trajectory: Trajectory, dialogue: Dialogue) -> object:
    """Returns a reward for each turn, as [episode, turn]."""
    return -0.001 * trajectory.reply.length


def show(metrics: dict[str, float]) -> None:
    print(f"step {metrics['step']}: brevity pays {metrics['train/reward_custom_brevity']:.4f}")


config = load_config("sokoban", "rewards.rules=[__main__:brevity]", *sys.argv[1:], preset="cpu")
Trainer(config, callbacks=[show]).fit()
