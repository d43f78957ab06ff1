"""Estimates advantages by REINFORCE with the batch's mean as its baseline, and with no critic.

python examples/custom_estimator.py [key=value ...]
"""

import sys

from vagen_jax import Trainer, load_config
from vagen_jax.algorithms import masked_gae
from vagen_jax.training.advantages import Experience


def reinforce(experience: Experience) -> tuple[object, None]:
    """Returns advantages as [episode, time], and None in place of returns for a critic."""
    rewards_to_go, _ = masked_gae(experience.rewards, 0 * experience.values, experience.mask)
    return rewards_to_go - rewards_to_go.mean(where=experience.mask), None


config = load_config(
    "sokoban", "algorithm.estimator=__main__:reinforce", *sys.argv[1:], preset="cpu"
)
trainer = Trainer(config)
trainer.fit()
print("success:", trainer.evaluate()["success_rate"])
