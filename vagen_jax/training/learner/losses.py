"""The one loss of RL and of supervised training: weighted means over tokens, and its gradients.

Each mean is over a whole minibatch, so neither microbatches nor the mesh change the gradient. To
add a loss, write its term for each token in `vagen_jax/algorithms/ppo.py`, give it a weight in
`LossWeights`, and add its mean to `terms` and to `total` in `policy_gradients`.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from vagen_jax.algorithms import ppo
from vagen_jax.config.schema import Config
from vagen_jax.models.parameters import Weights
from vagen_jax.models.policy import Policy, trained_weights
from vagen_jax.rollout.record.batch import Targets
from vagen_jax.training.learner.envrl import TASKS
from vagen_jax.training.learner.packing import TrainingData
from vagen_jax.training.learner.passes import Learner, Metrics
from vagen_jax.training.learner.scoring import Scores


class LossWeights(NamedTuple):
    """The loss's coefficients. They are passed as data, so that a change compiles nothing."""

    clip: float = 1.0
    value_clip: float = math.inf
    value: float = 0.0
    entropy: float = 0.0
    kl: float = 0.0
    sft: float = 0.0  # Of the cross-entropy.
    dual_clip: float = math.inf
    transitions: tuple[float, float] = (0.0, 0.0)  # Of EnvRL's two cross-entropies.

    @classmethod
    def of(cls, config: Config, step: int = 0) -> "LossWeights":
        """Returns the coefficients for a step of RL."""
        algorithm = config.algorithm
        return cls(
            algorithm.clip,
            algorithm.value_clip,
            value=0.0 if algorithm.uses_groups else algorithm.value_coef,
            entropy=algorithm.entropy_coef,
            kl=algorithm.kl_coef if algorithm.kl_is_in_loss else 0.0,
            sft=config.self_imitation.coef,
            dual_clip=algorithm.dual_clip or math.inf,
            transitions=config.envrl.coefs(step),
        )


def policy_gradients(
    learner: Learner, policy: Policy, batches: TrainingData, weights: LossWeights
) -> tuple[Weights, Metrics]:
    """Returns a minibatch's gradients for the policy and its value head, and the loss's terms."""
    whole = _targets(batches)
    chosen_tokens, valued_tokens = _total(whole.policy_weights), _total(whole.value_weights)
    taught_tokens = _total(whole.sft_weights)
    answer_tokens = [_total(task.mask) for task in batches.transitions]

    def loss(
        new: Scores, of_transitions: list[Scores], batch: TrainingData
    ) -> tuple[Array, Metrics]:
        old = _targets(batch)

        def mean(per_token: Array) -> Array:
            """Returns this microbatch's share of the minibatch's mean."""
            return _weighted_sum(per_token, old.policy_weights) / chosen_tokens

        policy_loss, clipped = ppo.clipped_policy_loss(
            new.logprobs, old.old_logprobs, old.advantages, weights.clip, weights.dual_clip
        )
        is_sampled = old.policy_weights.any(axis=(-1, -2), keepdims=True)  # Not a script's row.
        gap = jnp.where(is_sampled, abs(new.logprobs - old.sampled_logprobs), 0.0)
        terms = {
            "policy_loss": mean(policy_loss),
            "value_loss": _value_errors(new, old, weights) / valued_tokens,
            "entropy": mean(new.entropy),
            "kl": mean(ppo.kl_to_reference(new.logprobs, old.reference_logprobs)),
            "sft_loss": _weighted_sum(-new.logprobs, old.sft_weights) / taught_tokens,
            "clip_fraction": mean(clipped),
            "logprob_gap_mean": mean(gap),
            "logprob_gap": gap.max(),
        }
        total = (
            terms["policy_loss"]
            + weights.value * terms["value_loss"]
            - weights.entropy * terms["entropy"]
            + weights.kl * terms["kl"]
            + weights.sft * terms["sft_loss"]
        )
        for task, scores in enumerate(of_transitions):
            terms[f"{TASKS[task]}_loss"] = -scores.logprobs.sum() / answer_tokens[task]
            total += weights.transitions[task] * terms[f"{TASKS[task]}_loss"]
        return total, terms | {"loss": total}

    gradients, parts = learner.gradients(policy, trained_weights(policy), batches, loss)
    metrics = {name: part.sum() for name, part in parts.items()}
    return gradients, metrics | {"logprob_gap": parts["logprob_gap"].max()}


def critic_gradients(
    learner: Learner, critic: Policy, batches: TrainingData, weights: LossWeights
) -> tuple[Weights, Metrics]:
    """Returns a minibatch's gradients for a separate critic, which takes the value term alone."""
    tokens = _total(_targets(batches).value_weights)

    def loss(new: Scores, _: list[Scores], batch: TrainingData) -> tuple[Array, Metrics]:
        share = _value_errors(new, _targets(batch), weights) / tokens
        return weights.value * share, {"value_loss": share}

    trained = trained_weights(critic, as_critic=True)
    gradients, parts = learner.gradients(critic, trained, batches._replace(transitions=()), loss)
    return gradients, {"value_loss": parts["value_loss"].sum()}


def _targets(data: TrainingData) -> Targets:
    """Zeroes the targets' padding. Masking only the loss would let a NaN into the gradient."""
    assert data.targets is not None
    return Targets(*(jnp.where(data.sequences.mask, target, 0.0) for target in data.targets))


def _value_errors(new: Scores, old: Targets, weights: LossWeights) -> Float[Array, ""]:
    errors = ppo.clipped_value_loss(new.values, old.old_values, old.returns, weights.value_clip)
    return _weighted_sum(errors, old.value_weights)


def _weighted_sum(terms: Array, weights: Array) -> Float[Array, ""]:
    return (weights * jnp.where(weights > 0, terms, 0.0)).sum()


def _total(weights: Array) -> Float[Array, ""]:
    """Sums weights into a number that is safe to divide by."""
    return jnp.where(weights.any(), weights.sum(), 1)
