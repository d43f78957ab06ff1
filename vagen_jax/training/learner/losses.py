"""A minibatch's gradients. Every term is one mean over its tokens, however they are split up."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from vagen_jax.algorithms import ppo
from vagen_jax.config.schema import Config
from vagen_jax.models.parameters import Weights
from vagen_jax.models.policy import Policy, trained_weights
from vagen_jax.rollout.trajectory import Trajectory
from vagen_jax.training.advantages import Targets
from vagen_jax.training.learner.envrl import Tasks
from vagen_jax.training.learner.passes import Metrics, Microbatches, Passes
from vagen_jax.training.learner.scoring import Scores


class LossWeights(NamedTuple):
    clip: float
    value_clip: float
    value: float
    entropy: float
    kl: float
    imitation: float = 0.0  # Of the log-likelihood, for a cold start.
    dual_clip: float = math.inf
    transitions: Tasks = Tasks(0.0, 0.0)

    @classmethod
    def of(cls, config: Config, step: int = 0) -> "LossWeights":
        algorithm = config.algorithm
        return cls(
            algorithm.clip,
            algorithm.value_clip,
            value=0.0 if algorithm.uses_groups else algorithm.value_coef,
            entropy=algorithm.entropy_coef,
            kl=algorithm.kl_coef if algorithm.kl_is_in_loss else 0.0,
            dual_clip=algorithm.dual_clip or math.inf,
            transitions=Tasks(*config.envrl.coefs(step)),
        )


def ppo_gradients(
    passes: Passes, policy: Policy, batches: Microbatches, weights: LossWeights
) -> tuple[Weights, Metrics]:
    whole = _without_padding(*batches)
    chosen_tokens, valued_tokens = _total(whole.policy_weights), _total(whole.value_weights)
    if passes.transitions is not None:
        taught = jax.vmap(passes.transitions.taught_tokens)(batches.trajectory)

    def loss(
        new: Scores, surprises: Tasks | None, trajectory: Trajectory, targets: Targets
    ) -> tuple[Array, Metrics]:
        old = _without_padding(trajectory, targets)

        def share(per_token: Array) -> Array:
            return _weighted_sum(per_token, old.policy_weights) / chosen_tokens

        policy_loss, clipped = ppo.clipped_policy_loss(
            new.logprobs, old.old_logprobs, old.advantages, weights.clip, weights.dual_clip
        )
        gap = abs(new.logprobs - trajectory.generated.logprobs)
        gap = jnp.where(trajectory.advantage_mask, gap, 0.0)
        terms = {
            "policy_loss": share(policy_loss),
            "value_loss": _value_errors(new, old, weights) / valued_tokens,
            "entropy": share(new.entropy),
            "kl": share(ppo.kl_to_reference(new.logprobs, old.reference_logprobs)),
            "clip_fraction": share(clipped),
            "logprob_gap_mean": share(gap),
            "logprob_gap": gap.max(),
        }
        total = (
            terms["policy_loss"]
            + weights.value * terms["value_loss"]
            - weights.entropy * terms["entropy"]
            + weights.kl * terms["kl"]
            - weights.imitation * share(new.logprobs)
        )
        for index, surprise in enumerate(surprises or ()):
            mean = terms[f"{Tasks._fields[index]}_loss"] = surprise / _total(taught[index])
            total += weights.transitions[index] * mean
        return total, terms | {"loss": total}

    gradients, parts = passes.gradients(policy, trained_weights(policy), batches, loss)
    metrics = {name: part.sum() for name, part in parts.items()}
    return gradients, metrics | {"logprob_gap": parts["logprob_gap"].max()}


def critic_gradients(
    passes: Passes, critic: Policy, batches: Microbatches, weights: LossWeights
) -> tuple[Weights, Metrics]:
    """The value term alone, for a separate critic."""
    tokens = _total(_without_padding(*batches).value_weights)

    def loss(
        new: Scores, _: None, trajectory: Trajectory, targets: Targets
    ) -> tuple[Array, Metrics]:
        share = _value_errors(new, _without_padding(trajectory, targets), weights) / tokens
        return weights.value * share, {"value_loss": share}

    trained = trained_weights(critic, as_critic=True)
    gradients, parts = passes.without_transitions().gradients(critic, trained, batches, loss)
    return gradients, {"value_loss": parts["value_loss"].sum()}


def _without_padding(trajectory: Trajectory, targets: Targets) -> Targets:
    """Masking only the loss would still let a NaN into the gradient."""
    clean = Targets(*(jnp.where(trajectory.advantage_mask, target, 0.0) for target in targets))
    return clean._replace(policy_weights=clean.policy_weights * trajectory.loss_mask)


def _value_errors(new: Scores, old: Targets, weights: LossWeights) -> Float[Array, ""]:
    errors = ppo.clipped_value_loss(new.values, old.old_values, old.returns, weights.value_clip)
    return _weighted_sum(errors, old.value_weights)


def _weighted_sum(terms: Array, weights: Array) -> Float[Array, ""]:
    return (weights * jnp.where(weights > 0, terms, 0.0)).sum()


def _total(weights: Array) -> Float[Array, ""]:
    """Safe to divide by."""
    return jnp.where(weights.any(), weights.sum(), 1)
