"""Everything that RL changes, and how it is laid out in a checkpoint."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from vagen_jax.checkpoint.run_folder import RunFolder, is_saved
from vagen_jax.checkpoint.store import CheckpointStore
from vagen_jax.jobs.job import Job
from vagen_jax.models.parameters import named_leaves, with_weights
from vagen_jax.models.policy import Policy, trained_weights
from vagen_jax.models.sharding import placed
from vagen_jax.training.optimiser import Learner, new_learner


class TrainState(NamedTuple):
    """The three models share every array that none of them trains, so it is in memory once."""

    actor: Learner
    critic: Learner | None  # Without one, the actor's value head serves.
    reference: Policy | None

    @property
    def skipped(self) -> int:
        """Updates skipped in a row."""
        return max(
            int(each.skipped.addressable_data(0))
            for each in (self.actor, self.critic)
            if each is not None
        )


def first_state(job: Job, policy: Policy) -> TrainState:
    """The critic and the reference start as copies, since an update overwrites the actor."""
    config = job.config
    actor, critic = new_learner(policy, config.train.optimiser, job.mesh), None
    if config.model.critic == "separate":
        critic = new_learner(_copy(policy), config.train.optimiser, job.mesh, is_critic=True)
    return TrainState(actor, critic, _copy(policy) if config.algorithm.kl_coef else None)


def checkpoint_parts(job: Job, state: TrainState) -> dict[str, Any]:
    actor, critic, reference = state
    arrays = named_leaves(actor.policy)
    parts: dict[str, Any] = {
        "policy": {n: a for n, a in arrays.items() if is_saved(n, job.model, job.model_config)},
        "optimiser": optimiser_part(actor),
    }
    if critic is not None:
        parts |= {"critic": critic.weights, "critic_optimiser": optimiser_part(critic)}
    return parts if reference is None else parts | {"reference": trained_weights(reference)}


def saved_state(job: Job, run: RunFolder, store: CheckpointStore, step: int) -> TrainState:
    policy, _ = run.read_policy(job.model, job.model_config, job.mesh, step)
    actor, critic, reference = shapes = jax.eval_shape(partial(first_state, job), policy)
    like = {name: part for name, part in checkpoint_parts(job, shapes).items() if name != "policy"}
    parts = store.restore(step, placed(like, job.model_config, job.mesh))
    if critic is not None:
        # It never uses the output layer, which it does not train, but may not share the actor's.
        unused = {
            name: a for name, a in trained_weights(policy).items() if name not in parts["critic"]
        }
        weights = with_weights(policy, parts["critic"] | jax.tree.map(jnp.copy, unused))
        critic = replace(critic, policy=weights, **parts["critic_optimiser"])
    if reference is not None:
        reference = with_weights(policy, parts["reference"])
    return TrainState(replace(actor, policy=policy, **parts["optimiser"]), critic, reference)


def _copy(policy: Policy) -> Policy:
    return with_weights(policy, jax.tree.map(jnp.copy, trained_weights(policy)))


def optimiser_part(learner: Learner) -> dict[str, Any]:
    return {"moments": learner.moments, "skipped": learner.skipped}
