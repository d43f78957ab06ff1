"""One step of RL: levels, rollout, rewards, advantages, update."""

import numpy as np

from vagen_jax.envs_jax.levels import draw_levels
from vagen_jax.evaluation.metrics import episode_metrics
from vagen_jax.models.policy import Policy
from vagen_jax.rollout.keys import Phase, episode_seeds
from vagen_jax.training.job import Job
from vagen_jax.training.optimiser import Learner, scheduled_rate
from vagen_jax.training.rewards import judge, shuffled
from vagen_jax.training.update import make_targets, ppo_step


def train_step(
    job: Job, learner: Learner, reference: Policy | None, step: int
) -> tuple[Learner, dict[str, float]]:
    """All randomness follows from the seed and `step`, so there is no other state to save."""
    config, train = job.config, job.config.train
    seeds = episode_seeds(config.seed, Phase.TRAINING, step, train.batch_size)
    generator = np.random.default_rng([config.seed, step])

    levels = draw_levels(job.dialogue.env, "train", seeds)
    judged = judge(config, job.dialogue, job.play(learner.policy, levels, seeds))
    trajectory = judged.trajectory
    if config.control.shuffle_rewards:
        trajectory = shuffled(trajectory, generator)
    targets = make_targets(config, job.passes, learner.policy, reference, trajectory)
    rate = scheduled_rate(train.learning_rate, step, train.warmup_steps, train.decay_steps)
    learner, losses = ppo_step(config, job.passes, learner, trajectory, targets, rate, generator)

    if reference is None:
        del losses["kl"]
    return learner, episode_metrics(judged) | losses | {"learning_rate": rate}
