"""Everything that RL changes, and how it is laid out in a checkpoint."""

from dataclasses import replace
from typing import Any, NamedTuple

from vagen_jax.checkpoint.run_folder import RunFolder
from vagen_jax.checkpoint.store import CheckpointStore
from vagen_jax.models.parameters import named_leaves, with_weights
from vagen_jax.models.policy import Policy, trained_weights
from vagen_jax.training.job import Job
from vagen_jax.training.optimiser import Learner, new_learner


class TrainState(NamedTuple):
    """The three models share every array that they do not train, so it is in memory once."""

    actor: Learner
    critic: Learner | None  # Without one, the actor's value head serves.
    reference: Policy | None

    @property
    def skipped(self) -> int:
        """Updates skipped in a row."""
        return max(int(each.skipped) for each in (self.actor, self.critic) if each is not None)


def first_state(job: Job, policy: Policy) -> TrainState:
    """The critic and the reference both start as the policy is at step 0."""
    config = job.config
    actor, critic = new_learner(policy, config.train.optimiser, job.mesh), None
    if config.model.critic == "separate":
        critic = new_learner(policy, config.train.optimiser, job.mesh, is_critic=True)
    return TrainState(actor, critic, policy if config.algorithm.kl_coef else None)


def checkpoint_parts(job: Job, state: TrainState) -> dict[str, Any]:
    """A pretrained model's frozen weights are left out: the run folder holds them once."""
    actor, critic, reference = state
    parts: dict[str, Any] = {
        "policy": named_leaves(actor.policy) if job.model.weights is None else actor.weights,
        "optimiser": _optimiser_part(actor),
    }
    if critic is not None:
        parts |= {"critic": critic.weights, "critic_optimiser": _optimiser_part(critic)}
    return parts if reference is None else parts | {"reference": trained_weights(reference)}


def saved_state(job: Job, run: RunFolder, store: CheckpointStore, step: int) -> TrainState:
    policy, _ = run.read_policy(job.model, job.model_config, job.mesh, step)
    blank = first_state(job, policy)
    like = checkpoint_parts(job, blank)
    parts = store.restore(step, {name: part for name, part in like.items() if name != "policy"})
    actor, critic, reference = blank
    if critic is not None:
        weights = with_weights(policy, parts["critic"])
        critic = replace(critic, policy=weights, **parts["critic_optimiser"])
    if reference is not None:
        reference = with_weights(policy, parts["reference"])
    return TrainState(replace(actor, **parts["optimiser"]), critic, reference)


def _optimiser_part(learner: Learner) -> dict[str, Any]:
    return {"moments": learner.moments, "skipped": learner.skipped}
