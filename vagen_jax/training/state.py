"""Everything that RL changes, and how it is laid out in a checkpoint."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from vagen_jax.config.schema import Config
from vagen_jax.models.config import ModelConfig, is_adapter_or_value_head
from vagen_jax.models.loading.initialise import in_int8
from vagen_jax.models.parameters import Weights, named_leaves, with_weights
from vagen_jax.models.policy import Policy, abstract_policy, policy_of, trained_weights
from vagen_jax.models.sharding import placed
from vagen_jax.runs.checkpoints import CheckpointStore
from vagen_jax.runs.folder import RunFolder, is_saved
from vagen_jax.runtime import hosts
from vagen_jax.runtime.placement import ShardedModel
from vagen_jax.training.learner.optimiser import TrainState, new_train_state


class ActorCritic(NamedTuple):
    """A run's models. They share every array that none of them trains, so it is in memory once."""

    actor: TrainState
    critic: TrainState | None  # Without one, the actor's value head serves.
    reference: Policy | None
    # With `train.staleness`, copies of the actor: a step ago, and now. Each plays a step in turn.
    lagging: tuple[Policy, ...] = ()

    @property
    def sampler(self) -> Policy:
        """The weights that play the next step."""
        return self.lagging[0] if self.lagging else self.actor.policy

    def a_step_on(self) -> "ActorCritic":
        """Moves any copies along, after the actor has taken a step."""
        if not self.lagging:
            return self
        return self._replace(lagging=(self.lagging[1], _copy(self.actor.policy)))

    @property
    def skipped(self) -> int:
        """How many updates in a row were skipped."""
        return max(
            int(each.skipped.addressable_data(0))
            for each in (self.actor, self.critic)
            if each is not None
        )


def first_state(config: Config, mesh: Mesh, policy: Policy) -> ActorCritic:
    """Starts RL from a policy. The critic and the reference are copies, since updates overwrite."""
    train = config.train
    with_optimiser = partial(
        new_train_state, optimiser=train.optimiser, mesh=mesh, beta2=train.adam_beta2
    )
    actor, critic = with_optimiser(policy), None
    if config.model.critic == "separate":
        critic = with_optimiser(_copy(policy), is_critic=True)
    reference = _copy(policy) if config.algorithm.kl_coef else None
    if reference is not None and config.model.quantize:
        reference = in_int8(reference, mesh)
    return ActorCritic(actor, critic, reference, (_copy(policy),) * 2 if train.staleness else ())


def checkpoint_parts(config: Config, model: ShardedModel, state: ActorCritic) -> dict[str, Any]:
    """Returns the arrays that a checkpoint holds, by part."""
    actor, critic, reference, lagging = state
    arrays = named_leaves(actor.policy)
    parts: dict[str, Any] = {
        "policy": {n: a for n, a in arrays.items() if is_saved(n, model.spec, model.config)},
        "optimiser": optimiser_part(actor),
    }
    if critic is not None:
        parts |= {"critic": critic.weights, "critic_optimiser": optimiser_part(critic)}
    if lagging:
        parts["sampler"] = trained_weights(state.sampler)
    if reference is None:
        return parts
    own = {n: a for n, a in trained_weights(reference).items() if not _is_in_base(config, model, n)}
    return parts | {"reference": own}


def checkpoint_bytes(config: Config, model: ShardedModel) -> int:
    """Returns the size of a checkpoint's arrays. Compression makes the files a little smaller."""
    state = jax.eval_shape(partial(first_state, config, model.mesh), abstract_policy(model.config))
    arrays = jax.tree.leaves(checkpoint_parts(config, model, state))
    return sum(array.size * array.dtype.itemsize for array in arrays)


def saved_state(
    config: Config, model: ShardedModel, run: RunFolder, store: CheckpointStore, step: int
) -> ActorCritic:
    """Restores the checkpoint of a step onto the model's mesh."""
    policy, _ = run.read_policy(model.spec, model.config, model.mesh, step)
    actor, critic, reference, lagging = shapes = jax.eval_shape(
        partial(first_state, config, model.mesh), policy
    )
    like = checkpoint_parts(config, model, shapes)
    del like["policy"]
    if reference is not None:  # A checkpoint of version 1 holds more of it.
        stored = store.shapes(step, "reference")
        like["reference"] |= {n: a for n, a in trained_weights(reference).items() if n in stored}
    parts = store.restore(step, placed(like, model.config, model.mesh))
    if critic is not None:
        # It never uses the output layer, which it does not train, but may not share the actor's.
        unused = {
            name: a for name, a in trained_weights(policy).items() if name not in parts["critic"]
        }
        weights = with_weights(policy, parts["critic"] | jax.tree.map(jnp.copy, unused))
        critic = replace(critic.with_policy(weights), **parts["critic_optimiser"])
    if reference is not None:
        reference = _restored_reference(model, policy, reference.config, parts["reference"])
    if lagging:
        lagging = with_weights(policy, parts["sampler"]), _copy(policy)
    actor = replace(actor.with_policy(policy), **parts["optimiser"])
    return ActorCritic(actor, critic, reference, lagging)


def _is_in_base(config: Config, model: ShardedModel, name: str) -> bool:
    """Tells whether `base_model/` holds a weight of the reference, the policy of step 0."""
    cold_start = config.cold_start
    is_untouched = cold_start.steps == 0 and cold_start.run is None
    is_untouched &= not (config.model.quantize and name.startswith("decoder.layers."))
    return model.spec.weights is not None and is_untouched and not is_adapter_or_value_head(name)


def _restored_reference(
    model: ShardedModel, policy: Policy, config: ModelConfig, saved: Weights
) -> Policy:
    """Rebuilds the reference from the frozen weights of `policy`, those saved, and the base."""
    weights = dict(saved)
    for name, like in trained_weights(policy).items():
        if name not in saved:
            assert model.spec.weights is not None
            array = model.spec.weights.read(name, jax.ShapeDtypeStruct(like.shape, like.dtype))
            # Waiting keeps transfers from piling up in host memory.
            weights[name] = hosts.put(array, like.sharding).block_until_ready()
    return policy_of(config, named_leaves(policy) | weights)


def _copy(policy: Policy) -> Policy:
    return with_weights(policy, jax.tree.map(jnp.copy, trained_weights(policy)))


def optimiser_part(state: TrainState) -> dict[str, Any]:
    """Returns what a checkpoint holds of an optimiser."""
    return {"moments": state.moments, "skipped": state.skipped}
