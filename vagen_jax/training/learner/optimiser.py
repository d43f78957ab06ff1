"""Updates float32 weights, and leaves everything untouched if a gradient is not finite.

`optax.apply_if_finite` is not used, since it lets a NaN through after so many bad updates, and adds
state that stored checkpoints lack. The schedule runs on the host, so that it compiles nothing.
"""

import math
import re
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int

from vagen_jax.config.groups import TrainConfig
from vagen_jax.models.config import ModelConfig
from vagen_jax.models.parameters import Weights
from vagen_jax.models.policy import Policy, policy_of, split_weights
from vagen_jax.models.sharding import weight_shardings

_FINAL_RATE = 0.1
_HIDDEN_MATRIX = re.compile(r"(decoder|visual)\..*\.kernel")
_PATCH_EMBED = "visual.patch_embed"
_ADAM_STEP_RMS = 0.2  # Muon's steps are scaled to this, so that one learning rate suits both.


@struct.dataclass
class TrainState:
    """A model's arrays by name, with its optimiser's state."""

    weights: Weights  # Those that the optimiser trains.
    frozen: Weights
    moments: optax.OptState
    skipped: Int[Array, ""]  # Updates skipped in a row.
    config: ModelConfig = struct.field(pytree_node=False)
    optimiser: str = struct.field(pytree_node=False)
    beta2: float = struct.field(pytree_node=False)
    is_critic: bool = struct.field(pytree_node=False, default=False)

    @cached_property
    def policy(self) -> Policy:
        """The model. It is put together only when asked for, which takes milliseconds."""
        return policy_of(self.config, self.weights | self.frozen)

    def with_policy(self, policy: Policy) -> "TrainState":
        """Returns the state with another model's arrays."""
        weights, frozen = split_weights(policy, self.is_critic)
        return replace(self, weights=weights, frozen=frozen)


class StepSize(NamedTuple):
    """How far an update goes. It is passed as data, so that a schedule compiles nothing."""

    learning_rate: float
    value_head_scale: float
    weight_decay: float
    max_grad_norm: float
    patch_embed_scale: float = 1.0
    is_taken: bool = True  # Otherwise the gradient is only measured.
    only_value_head: bool = False
    # The step is not taken if the largest or the mean log-prob gap is above these.
    max_gap: float = math.inf
    max_mean_gap: float = math.inf

    @classmethod
    def of(cls, train: TrainConfig, learning_rate: float) -> "StepSize":
        limits = train.weight_decay, train.max_grad_norm
        return cls(learning_rate, train.value_head_lr_scale, *limits, train.patch_embed_lr_scale)


def scheduled_rate(peak: float, step: int, warmup_steps: int, decay_steps: int | None) -> float:
    """Returns the rate of a step, from 1: a linear warm-up, times a cosine decay to a tenth."""
    progress = 0.0 if decay_steps is None else min(step / decay_steps, 1.0)
    decay = _FINAL_RATE + (1 - _FINAL_RATE) * (1 + np.cos(np.pi * progress)) / 2
    return float(peak * min(step / max(warmup_steps, 1), 1.0) * decay)


def new_train_state(
    policy: Policy, optimiser: str, mesh: Mesh, is_critic: bool = False, beta2: float = 0.99
) -> TrainState:
    """Gives a model a fresh optimiser, `adamw` or `muon`."""
    weights, frozen = split_weights(policy, is_critic)
    moments, skipped = _init_optimiser(weights, optimiser, beta2, policy.config, mesh)
    return TrainState(weights, frozen, moments, skipped, policy.config, optimiser, beta2, is_critic)


def apply_gradients(
    state: TrainState, gradients: Weights, size: StepSize, mesh: Mesh
) -> tuple[TrainState, Float[Array, ""]]:
    """Clips the gradient and takes a step. Also returns the gradient's norm before clipping.

    `state` is used up, since the new one takes over its memory.
    """
    # A compiled program would copy any frozen weight that it returned.
    moved, norm = optimiser_step(replace(state, frozen={}), gradients, size, mesh)
    return replace(moved, frozen=state.frozen), norm


@partial(jax.jit, static_argnums=3, donate_argnums=0)
def optimiser_step(
    state: TrainState, gradients: Weights, size: StepSize, mesh: Mesh
) -> tuple[TrainState, Float[Array, ""]]:
    """Runs the compiled part of `apply_gradients`, on a state without its frozen weights."""
    moves = {n: jnp.where(size.only_value_head, _is_value_head(n), 1.0) for n in sorted(gradients)}
    norm = jnp.sqrt(sum(moves[n] * _squared_norm(gradients[n], mesh) for n in moves))
    shrink = size.max_grad_norm / jnp.maximum(norm, size.max_grad_norm)
    clipped = {name: shrink * moves[name] * gradients[name] for name in gradients}
    transform = _transform(state.optimiser, state.beta2)
    directions, moments = transform.update(clipped, state.moments)

    def move(name: str, weight: Array) -> Array:
        boost = size.value_head_scale if _is_value_head(name) else moves[name]
        if name == _PATCH_EMBED:
            boost *= size.patch_embed_scale
        decay = size.weight_decay * weight if weight.ndim > 1 else 0.0
        return weight - size.learning_rate * boost * (directions[name] + decay)

    weights = {name: move(name, weight) for name, weight in state.weights.items()}
    moved = replace(state, weights=weights, moments=moments, skipped=jnp.int32(0))
    kept = replace(state, skipped=state.skipped + size.is_taken)
    update = optax.tree.where(jnp.isfinite(norm) & size.is_taken, moved, kept)
    return _on_mesh(update, state.config, mesh), norm


def _squared_norm(array: Array, mesh: Mesh) -> Float[Array, ""]:
    """Sums squares. `vdot` flattens its array, for which a sharded one would be gathered."""
    is_sharded = mesh.shape["fsdp"] * mesh.shape["tp"] > 1
    return jnp.square(array).sum() if is_sharded else jnp.vdot(array, array)


def _is_value_head(name: str) -> bool:
    return name.startswith("value_head")


@partial(jax.jit, static_argnums=(1, 2, 3, 4))
def _init_optimiser(
    weights: Weights, optimiser: str, beta2: float, config: ModelConfig, mesh: Mesh
) -> tuple[optax.OptState, Int[Array, ""]]:
    return _on_mesh((_transform(optimiser, beta2).init(weights), jnp.int32(0)), config, mesh)


def _transform(optimiser: str, beta2: float) -> optax.GradientTransformation:
    adam = optax.scale_by_adam(b1=0.9, b2=beta2)
    if optimiser == "adamw":
        return adam
    axes = partial(jax.tree.map, lambda _: optax.contrib.MuonDimensionNumbers())
    muon = optax.chain(
        optax.contrib.scale_by_muon(beta=0.9, weight_dimension_numbers=axes),
        optax.stateless_with_tree_map(
            lambda step, _: step * _ADAM_STEP_RMS * max(step.shape) ** 0.5
        ),
    )
    return optax.partition(
        {"muon": muon, "adam": adam},
        lambda arrays: {name: "muon" if _HIDDEN_MATRIX.match(name) else "adam" for name in arrays},
    )


def _on_mesh(tree: Any, config: ModelConfig, mesh: Mesh) -> Any:
    return jax.lax.with_sharding_constraint(tree, weight_shardings(tree, config, mesh))
