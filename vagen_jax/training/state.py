"""Everything that RL changes, and how it is laid out in a checkpoint."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from vagen_jax.collectors.collector import Job
from vagen_jax.models.config import is_added
from vagen_jax.models.parameters import Weights, named_leaves, with_weights
from vagen_jax.models.policy import Policy, abstract_policy, trained_weights
from vagen_jax.models.sharding import placed
from vagen_jax.runs.checkpoints import CheckpointStore
from vagen_jax.runs.folder import RunFolder, is_saved
from vagen_jax.runtime import hosts
from vagen_jax.training.learner.optimiser import Learner, new_learner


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
    config, train = job.config, job.config.train
    learner = partial(new_learner, optimiser=train.optimiser, mesh=job.mesh, beta2=train.adam_beta2)
    actor, critic = learner(policy), None
    if config.model.critic == "separate":
        critic = learner(_copy(policy), is_critic=True)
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
    if reference is None:
        return parts
    own = {n: a for n, a in trained_weights(reference).items() if not _is_in_base(job, n)}
    return parts | {"reference": own}


def checkpoint_bytes(job: Job) -> int:
    """Returns the size of a checkpoint's arrays. Compression makes the files a little smaller."""
    state = jax.eval_shape(partial(first_state, job), abstract_policy(job.model_config))
    arrays = jax.tree.leaves(checkpoint_parts(job, state))
    return sum(array.size * array.dtype.itemsize for array in arrays)


def saved_state(job: Job, run: RunFolder, store: CheckpointStore, step: int) -> TrainState:
    policy, _ = run.read_policy(job.model, job.model_config, job.mesh, step)
    actor, critic, reference = shapes = jax.eval_shape(partial(first_state, job), policy)
    like = {name: part for name, part in checkpoint_parts(job, shapes).items() if name != "policy"}
    if reference is not None:  # A checkpoint of version 1 holds more of it.
        stored = store.shapes(step, "reference")
        like["reference"] |= {n: a for n, a in trained_weights(reference).items() if n in stored}
    parts = store.restore(step, placed(like, job.model_config, job.mesh))
    if critic is not None:
        # It never uses the output layer, which it does not train, but may not share the actor's.
        unused = {
            name: a for name, a in trained_weights(policy).items() if name not in parts["critic"]
        }
        weights = with_weights(policy, parts["critic"] | jax.tree.map(jnp.copy, unused))
        critic = replace(critic, policy=weights, **parts["critic_optimiser"])
    if reference is not None:
        reference = _restored_reference(job, policy, parts["reference"])
    return TrainState(replace(actor, policy=policy, **parts["optimiser"]), critic, reference)


def _is_in_base(job: Job, name: str) -> bool:
    """Whether `base_model/` holds this weight of the reference, which is the policy of step 0."""
    cold_start = job.config.cold_start
    is_untouched = cold_start.steps == 0 and cold_start.run is None
    return job.model.weights is not None and is_untouched and not is_added(name)


def _restored_reference(job: Job, policy: Policy, saved: Weights) -> Policy:
    """It shares the frozen weights of `policy`, and reads what was not saved from the base."""
    weights = dict(saved)
    for name, like in trained_weights(policy).items():
        if name not in saved:
            assert job.model.weights is not None
            array = job.model.weights.read(name, jax.ShapeDtypeStruct(like.shape, like.dtype))
            # Waiting keeps transfers from piling up in host memory.
            weights[name] = hosts.put(array, like.sharding).block_until_ready()
    return with_weights(policy, weights)


def _copy(policy: Policy) -> Policy:
    return with_weights(policy, jax.tree.map(jnp.copy, trained_weights(policy)))


def optimiser_part(learner: Learner) -> dict[str, Any]:
    return {"moments": learner.moments, "skipped": learner.skipped}
