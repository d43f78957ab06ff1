"""Chooses the episodes that each update learns from, and how much each of their tokens weighs."""

import math

import numpy as np
from jaxtyping import Float, Int

from vagen_jax import algorithms
from vagen_jax.config.groups import TrainConfig
from vagen_jax.config.schema import Config
from vagen_jax.errors import InputError
from vagen_jax.inputs import plugins
from vagen_jax.rollout.dialogue import Dialogue
from vagen_jax.rollout.settings import SectionWeights
from vagen_jax.rollout.trajectory import Trajectory


def filter_factors(config: Config, trajectory: Trajectory) -> Float[np.ndarray, " episode"]:
    """Returns what each episode's advantages are multiplied by. With 0 it leaves the updates."""
    name, top_k, top_p = config.filter.name, config.filter.top_k, config.filter.top_p
    counted = np.reshape(trajectory.counted, (-1, config.group_size))
    totals = np.asarray(trajectory.rewards.total).sum(axis=1).reshape(counted.shape)
    # An episode whose environment failed stands at its group's mean, so that it makes no contrast.
    means = totals.sum(axis=1, keepdims=True) / np.maximum(counted.sum(axis=1, keepdims=True), 1)
    totals = np.where(counted, totals, means.astype(totals.dtype))
    if name is None:
        factors = np.ones(len(totals))
    elif name == "reward_variance":
        factors = algorithms.reward_variance(totals, top_k)
    elif name == "reward_variance_top_p":
        factors = algorithms.reward_variance_top_p(totals, top_p)
    else:
        factors = plugins.checked(name, plugins.load(name)(totals), totals.shape[:1])
        if (factors < 0).any():
            raise InputError(f"{name} returned a negative factor, which would reverse the gradient")
    return factors.astype(np.float32).repeat(config.group_size) * counted.ravel()


def draw_minibatches(
    train: TrainConfig, factors: Float[np.ndarray, " episode"], generator: np.random.Generator
) -> list[Int[np.ndarray, " chosen"]]:
    """Shuffles the episodes that were kept into minibatches, for each of a step's epochs."""
    if not len(kept := np.flatnonzero(factors)):
        return []
    count = math.ceil(len(kept) / train.largest_minibatch)
    orders = (generator.permutation(kept) for _ in range(train.epochs))
    return [chosen for order in orders for chosen in np.array_split(order, count)]


def token_weights(
    weights: SectionWeights, dialogue: Dialogue, trajectory: Trajectory
) -> Float[np.ndarray, "episode turn token"]:
    """Returns each generated token's weight.

    A section takes in its closing tag, since writing that is the choice to say no more. A token
    that spans two sections has the larger weight. A reply that is not valid has no sections, and
    weighs 1 throughout, so that it can still be discouraged.
    """
    by_segment = np.array(list(map(weights.of, dialogue.sections)))
    all_ends = np.asarray(trajectory.section_ends)
    ends, is_known = all_ends[..., None, :-1], all_ends[..., -1:] >= 0
    after = np.cumsum(dialogue.vocabulary.token_sizes[trajectory.reply.ids], axis=-1)
    before = np.pad(after[..., :-1], ((0, 0), (0, 0), (1, 0)))
    first, last = ((byte[..., None] >= ends).sum(-1) for byte in (before, after - 1))
    segment = np.arange(len(by_segment))
    spanned = (first[..., None] <= segment) & (segment <= np.maximum(first, last)[..., None])
    by_token = np.where(is_known, (spanned * by_segment).max(-1), 1.0).astype(np.float32)
    return trajectory.after_summary(by_token, fill=weights.of("summary"))
