"""Turns a batch's rewards and values into advantages, by the estimator that the config names."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from vagen_jax import algorithms
from vagen_jax.config.methods import WITH_CRITIC, WITH_GROUPS, AlgorithmConfig
from vagen_jax.config.schema import Config
from vagen_jax.errors import InputError
from vagen_jax.inputs import plugins
from vagen_jax.models.policy import Policy
from vagen_jax.rewards.rules import FORMAT_PENALTY, META_REASONING
from vagen_jax.rollout.dialogue import Dialogue
from vagen_jax.rollout.record.batch import Baselines, ByToken, Targets
from vagen_jax.rollout.settings import SectionWeights
from vagen_jax.rollout.trajectory import Trajectory, join_turns
from vagen_jax.training.learner.data import TrainingData
from vagen_jax.training.learner.passes import Learner
from vagen_jax.training.selection import token_weights

# The nearest estimator that needs no pass of a critic, and gives every token a return.
_FOR_OBSERVED_RETURNS = {
    "bi_level_gae": "bi_level_gae",
    "turn_gae": "bi_level_gae",
    "mixed_gae": "mixed_gae",
}


class Experience(NamedTuple):
    """What an estimator of your own is given: each episode's generated tokens, in order.

    It returns advantages and returns, both [episode, time], or advantages and None:

        def reinforce(experience):
            rewards, mask = experience.rewards, experience.mask
            return masked_gae(rewards, 0 * experience.values, mask)[0], None
    """

    rewards: Float[Array, "episode time"]
    values: Float[Array, "episode time"]
    mask: Bool[Array, "episode time"]
    turn_end: Bool[Array, "episode time"]
    group_size: int
    trajectory: Trajectory
    config: AlgorithmConfig


def measure_baselines(
    config: Config,
    learner: Learner,
    policy: Policy,
    reference: Policy | None,
    trajectory: Trajectory,
    critic: Policy | None = None,
) -> Baselines:
    """Runs a step's forward passes. They read no reward, so they need not wait for the judge."""
    logprobs, values, by_slot = trajectory.generated.logprobs, trajectory.generated.values, None
    if not config.baseline_passes:
        return Baselines(logprobs, values, logprobs)
    data, shape = TrainingData.of_episodes(trajectory), logprobs.shape
    if config.recomputes_logprobs:
        scores = learner.forward(policy, data)
        logprobs, values = scores.logprobs.reshape(shape), scores.values.reshape(shape)
    if config.algorithm.estimator == "gae":
        every = TrainingData.of_every_slot(trajectory)
        valuer, every = (policy, every) if critic is None else (critic, every.for_another_model())
        by_slot = learner.of_values.forward(valuer, every).values.reshape(trajectory.ids.shape)
        values = _at_generated(by_slot, trajectory)
    elif critic is not None:
        values = learner.of_values.forward(critic, data.for_another_model()).values.reshape(shape)
    anchor = logprobs
    if reference is not None:
        anchor = learner.forward(reference, data.for_another_model()).logprobs.reshape(shape)
    return Baselines(logprobs, values, anchor, by_slot)


def sampler_gaps(learner: Learner, sampler: Policy, trajectory: Trajectory) -> np.ndarray:
    """Scores a microbatch of episodes with the weights that sampled them, and returns each gap."""
    chosen = np.flatnonzero(trajectory.counted)[: learner.microbatch_size]
    found = learner.forward(sampler, TrainingData.of_episodes(trajectory).select(chosen)).logprobs
    sampled, mask = trajectory.generated.logprobs, trajectory.advantage_mask
    return np.asarray(found.reshape(mask.shape) - sampled)[chosen][mask[chosen]]


def make_targets(
    config: Config, dialogue: Dialogue, trajectory: Trajectory, baselines: Baselines
) -> Targets:
    """Estimates advantages and returns, and weighs each token. The result is in host memory."""
    algorithm, ones = config.algorithm, np.ones(baselines.values.shape, np.float32)
    trajectory = _only_arrays(trajectory)
    baselines = baselines._replace(teacher_top=None, sampler_gaps=None)  # No estimator reads them.
    weights: Any = ones
    if algorithm.section_weights != SectionWeights():
        weights = token_weights(algorithm.section_weights, dialogue, trajectory)
    estimate: tuple[Any, Any, Any]
    if algorithm.estimator in WITH_CRITIC + WITH_GROUPS:
        estimate = _estimate(algorithm, config.group_size, trajectory, baselines, weights > 0)
    else:
        estimate = _users_estimate(_experience(algorithm, config.group_size, trajectory, baselines))
    advantages, returns, has_return = estimate
    if (distill := config.distill).teacher is not None:
        advantages, has_return = advantages * distill.with_reward, has_return & distill.with_reward
        assert baselines.teacher_logprobs is not None
        if not distill.top_k:  # Its mean over the policy's samples is minus the reverse KL.
            taught = baselines.teacher_logprobs - baselines.logprobs
            advantages += distill.coef * taught * trajectory.loss_mask
    weighed: tuple[Any, Any, Any] = weights * trajectory.loss_mask, ones * has_return, 0 * ones
    sampled = trajectory.generated.logprobs
    return jax.device_get(Targets(*baselines[:3], advantages, returns, *weighed, sampled))


def observed_returns(config: Config, trajectory: Trajectory) -> ByToken:
    """Returns what a critic should learn from episodes that no critic has seen."""
    algorithm, nothing = config.algorithm, jnp.zeros(trajectory.advantage_mask.shape)
    if algorithm.uses_groups:
        return nothing
    name = _FOR_OBSERVED_RETURNS.get(algorithm.estimator, "masked_gae")
    monte_carlo = algorithm.model_copy(update={"estimator": name, "lam": 1.0, "lam_turn": 1.0})
    returns: ByToken = _estimate(
        monte_carlo, 1, _only_arrays(trajectory), Baselines(nothing, nothing, nothing), True
    )[1]
    return returns


def _only_arrays(trajectory: Trajectory) -> Trajectory:
    """Leaves out the host driver's pictures, which no compiled program can be given."""
    if trajectory.layout.pack is None:
        return trajectory
    return replace(trajectory, frames=None, layout=replace(trajectory.layout, pack=None))


@partial(jax.jit, static_argnums=(0, 1))
def _estimate(
    config: AlgorithmConfig,
    group_size: int,
    trajectory: Trajectory,
    baselines: Baselines,
    is_weighted: Bool[Array, "episode turn token"],
) -> tuple[ByToken, ByToken, Bool[Array, "episode turn token"]]:
    """Returns advantages, whitened if they come from a critic; returns; and where those exist."""
    experience = _experience(config, group_size, trajectory, baselines)
    mask = trajectory.advantage_mask
    if config.uses_groups:
        advantages = jnp.where(mask, _within_groups(experience)[..., None], 0.0)
        return advantages, jnp.zeros_like(advantages), jnp.zeros_like(mask)
    estimate = _with_critic(experience, baselines.slot_values)
    advantages, returns = (array.reshape(mask.shape) for array in estimate)
    learnt = trajectory.loss_mask & is_weighted
    if config.estimator == "turn_gae":
        turn_end = trajectory.turn_end
        return algorithms.whiten(advantages, learnt, turn_end), returns, turn_end
    return algorithms.whiten(advantages, learnt), returns, mask


def _experience(
    config: AlgorithmConfig, group_size: int, trajectory: Trajectory, baselines: Baselines
) -> Experience:
    rewards = trajectory.token_rewards
    if not config.kl_is_in_loss:
        rewards -= config.kl_coef * (baselines.logprobs - baselines.reference_logprobs)
    arrays = rewards, baselines.values, trajectory.advantage_mask, trajectory.turn_end
    rewards, values, mask, turn_end = map(join_turns, arrays)
    return Experience(rewards, values, mask, turn_end, group_size, trajectory, config)


def _with_critic(
    experience: Experience, slot_values: Float[Array, "episode slot"] | None
) -> tuple[Array, Array]:
    """Returns the advantages and returns of the config's form of GAE."""
    rewards, values, mask, turn_end, _, trajectory, config = experience
    by_token, by_turn = (config.gamma, config.lam), (config.gamma_turn, config.lam_turn)
    estimate: tuple[Array, Array]
    if config.estimator == "gae":
        assert slot_values is not None
        rewards, mask = _by_slot(rewards, trajectory), _by_slot(mask, trajectory)
        advantages, returns = algorithms.gae(rewards, slot_values, mask, *by_token)
        estimate = _at_generated(advantages, trajectory), _at_generated(returns, trajectory)
    elif config.estimator == "masked_gae":
        estimate = algorithms.masked_gae(rewards, values, mask, *by_token)
    elif config.estimator == "bi_level_gae":
        estimate = algorithms.bi_level_gae(rewards, values, mask, turn_end, *by_token, *by_turn)
    elif config.estimator == "turn_gae":
        # It reads only a turn's last token, and the KL is charged on all of them.
        paid = jnp.where(mask, rewards, 0.0).reshape(trajectory.turn_end.shape)
        rewards = join_turns(trajectory.turn_end * paid.sum(axis=-1, keepdims=True))
        estimate = algorithms.turn_gae(rewards, values, mask, turn_end, *by_turn)
    else:
        rates = config.lam, *by_turn, config.mix
        estimate = algorithms.mixed_gae(rewards, values, mask, turn_end, *rates)
    return estimate


def _within_groups(experience: Experience) -> Float[Array, "episode turn"]:
    """Returns each turn's advantage by the config's estimator that needs no critic."""
    trajectory, config, size = experience.trajectory, experience.config, experience.group_size
    rewards, played = trajectory.rewards, trajectory.played
    penalties, meta = (
        rewards.by_rule.get(name, jnp.zeros(played.shape))
        for name in (FORMAT_PENALTY, META_REASONING)
    )
    options = config.step_weight, config.divide_by_std, config.as_released
    advantages: Array
    if config.estimator == "grpo":
        advantages = algorithms.grpo(rewards.total, played, size, config.divide_by_std)
    elif config.estimator == "rloo":
        advantages = algorithms.rloo(rewards.total, played, size)
    elif config.estimator == "gigpo":
        turns = rewards.total_without(FORMAT_PENALTY), penalties, played
        anchors = trajectory.fingerprints[:, :-1]
        advantages = algorithms.gigpo(*turns, anchors, size, config.gamma_turn, *options)
    else:
        turns = rewards.total_without(FORMAT_PENALTY, META_REASONING), penalties, played
        advantages = algorithms.grpo_mr(*turns, meta, trajectory.tag, size, *options)
    return advantages


def _users_estimate(experience: Experience) -> tuple[Any, Any, Any]:
    """Calls the user's estimator, and returns what `_estimate` would."""
    path, mask = experience.config.estimator, experience.trajectory.advantage_mask
    result = plugins.load(path)(experience)
    if not isinstance(result, tuple) or len(result) != 2:
        raise InputError(f"{path} should return advantages and returns, or advantages and None")
    has_returns, shape = result[1] is not None, experience.mask.shape
    advantages, returns = (
        plugins.checked(path, array, shape, experience.mask).reshape(mask.shape)
        for array in (result[0], result[1] if has_returns else np.zeros(shape))
    )
    return advantages, returns, mask & has_returns


def _by_slot(generated: Array, trajectory: Trajectory) -> Array:
    """Scatters an array over the generated tokens to their slots, with zeros for observations."""
    shape, mask = trajectory.ids.shape, join_turns(trajectory.advantage_mask)
    slots = jnp.where(mask, join_turns(trajectory.generated_slots), shape[1])
    zeros = jnp.zeros(shape, generated.dtype)
    return jnp.put_along_axis(zeros, slots, generated, 1, inplace=False, mode="drop")


def _at_generated(by_slot: Float[Array, "episode slot"], trajectory: Trajectory) -> ByToken:
    mask = trajectory.advantage_mask
    taken = jnp.take_along_axis(by_slot, join_turns(trajectory.generated_slots), 1, mode="clip")
    return jnp.where(mask, taken.reshape(mask.shape), 0.0)
