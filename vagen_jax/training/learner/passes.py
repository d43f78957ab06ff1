"""Splits episodes into microbatches of like length, so that short ones skip their padding."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Float, Int

from vagen_jax.models.decoder import Cache
from vagen_jax.models.parallel.axes import BATCH, batch_shards
from vagen_jax.models.parameters import Weights, with_weights
from vagen_jax.models.policy import Policy
from vagen_jax.models.sharding import weight_shardings
from vagen_jax.rollout.dialogue import Dialogue
from vagen_jax.rollout.sampling.distribution import Distribution
from vagen_jax.rollout.trajectory import Trajectory
from vagen_jax.runtime import hosts
from vagen_jax.training.learner.envrl import Transitions
from vagen_jax.training.learner.scoring import (
    Scores,
    encode_frames,
    prefix_cache,
    score_replies,
    slot_values,
)

Metrics = dict[str, Array]
Output = Literal["scores", "values", "slot_values"]
_Inputs = tuple[Weights, Cache | None]


class Microbatches(NamedTuple):
    """Leading axes: microbatch, row. A row that only fills up a microbatch has no replies."""

    trajectory: Trajectory
    targets: Any


@dataclass(frozen=True)
class Passes:
    """How a model is run over episodes. Hashable, so that it can select a compiled program."""

    dialogue: Dialogue
    distribution: Distribution
    mesh: Mesh
    microbatch_size: int
    length_buckets: int
    transitions: Transitions | None = None  # EnvRL's examples, which `gradients` then scores too.

    def without_transitions(self) -> "Passes":
        return replace(self, transitions=None)

    @property
    def sharding(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec(None, BATCH))

    @property
    def buckets(self) -> list[int]:
        """The numbers of turns that are compiled."""
        most, count = self.dialogue.config.max_turns, self.length_buckets
        return sorted({math.ceil(most * place / count) for place in range(1, count + 1)})

    def layout(self, size: int) -> tuple[int, int]:
        """How many microbatches hold so many episodes, and the rows of each."""
        shards = batch_shards(self.mesh)
        rows = math.ceil(min(self.microbatch_size, size) / shards) * shards
        return math.ceil(size / rows), rows

    def split(
        self, trajectory: Trajectory, targets: Any, episodes: Int[np.ndarray, " chosen"], size: int
    ) -> tuple[Microbatches, Int[np.ndarray, " chosen"]]:
        """Move some episodes from host memory to the mesh, padded to hold `size` of them.

        Also returns the episodes in their new order.
        """
        count, rows = self.layout(size)
        turns = np.asarray(trajectory.played).sum(axis=1)
        order = episodes[np.argsort(-turns[episodes], kind="stable")]
        padded = np.pad(order, (0, count * rows - len(order)), mode="edge")
        trajectory, targets = jax.tree.map(lambda leaf: leaf[padded], (trajectory, targets))
        length = trajectory.reply.length * (np.arange(len(padded)) < len(order))[:, None]
        trajectory = replace(trajectory, reply=trajectory.reply._replace(length=length))
        stacked = jax.tree.map(
            lambda leaf: leaf.reshape(-1, rows, *leaf.shape[1:]), Microbatches(trajectory, targets)
        )
        return hosts.put(stacked, self.sharding), order

    def scores(self, policy: Policy, trajectory: Trajectory) -> Scores:
        """A forward pass over episodes in host memory, with the results in host memory."""
        return self._over_all(policy, trajectory, "scores")

    def values(self, critic: Policy, trajectory: Trajectory) -> Float[Array, "episode turn token"]:
        """The same for the values alone, which need no logits."""
        return self._over_all(critic, trajectory, "values")

    def slot_values(self, critic: Policy, trajectory: Trajectory) -> Float[Array, "episode slot"]:
        """Before every token, observations included."""
        return self._over_all(critic, trajectory, "slot_values")

    def gradients(
        self,
        policy: Policy,
        weights: Weights,
        batches: Microbatches,
        loss: Callable[[Scores, Any, Trajectory, Any], tuple[Array, Metrics]],
    ) -> tuple[Weights, Metrics]:
        """The gradient for `weights` of `loss` summed over microbatches, and each one's metrics."""
        shardings = weight_shardings(weights, policy.config, self.mesh)

        def read_prefix(weights: Weights) -> Cache | None:
            return self._common_prefix(with_weights(policy, weights), batches.trajectory)

        reader = jax.checkpoint(read_prefix) if policy.config.remat else read_prefix
        as_read, pull_back = jax.vjp(reader, weights)
        # Widened, since the microbatches' gradients for it are added up.
        prefix = optax.tree.cast(as_read, jnp.float32)

        def differentiate(batch: Microbatches, turns: int) -> tuple[_Inputs, Metrics]:
            def objective(inputs: _Inputs) -> tuple[Array, Metrics]:
                model = with_weights(policy, inputs[0])
                narrowed = optax.tree.cast_like(inputs[1], as_read)
                return loss(*self._score_all(model, batch.trajectory, turns, narrowed), *batch)

            return jax.grad(objective, has_aux=True)((weights, prefix))

        def accumulate(total: _Inputs, batch: Microbatches) -> tuple[_Inputs, Metrics]:
            gradients, metrics = self._in_bucket(batch.trajectory, partial(differentiate, batch))
            own, of_prefix = optax.tree.add(total, gradients)
            return (jax.lax.with_sharding_constraint(own, shardings), of_prefix), metrics

        nothing = optax.tree.zeros_like((weights, prefix))
        (total, of_prefix), metrics = _scan_filled(accumulate, nothing, batches)
        if prefix is not None:
            total = optax.tree.add(total, pull_back(optax.tree.cast_like(of_prefix, as_read))[0])
        return jax.lax.with_sharding_constraint(total, shardings), metrics

    def _over_all(self, policy: Policy, trajectory: Trajectory, output: Output) -> Any:
        count = len(trajectory.ids)
        batches, order = self.split(trajectory, None, np.arange(count), count)
        results = hosts.fetch(forward_pass(self, output, policy, batches.trajectory), self.mesh)
        return jax.tree.map(lambda leaf: np.concatenate(leaf)[np.argsort(order)], results)

    def _common_prefix(self, policy: Policy, microbatches: Trajectory) -> Cache | None:
        """The system prompt, computed once if several microbatches can share it."""
        config, ids = self.dialogue.config, self.dialogue.prefix_of(microbatches)
        is_shared = config.share_prefix and len(microbatches.ids) > 1
        return prefix_cache(policy, config, ids, 1) if is_shared else None

    def _score(
        self, policy: Policy, trajectory: Trajectory, turns: int, prefix: Cache | None
    ) -> Scores:
        return score_replies(policy, self.dialogue, self.distribution, trajectory, turns, prefix)

    def _score_all(
        self, policy: Policy, trajectory: Trajectory, turns: int, prefix: Cache | None
    ) -> tuple[Scores, Any]:
        """The replies, and any of EnvRL's examples, with each frame encoded once for all."""
        if self.transitions is None:
            return self._score(policy, trajectory, turns, prefix), None
        frames = encode_frames(policy, self.dialogue, trajectory, turns + 1)
        return (
            score_replies(
                policy, self.dialogue, self.distribution, trajectory, turns, prefix, frames
            ),
            self.transitions.surprises(policy, trajectory, turns, frames),
        )

    def _in_bucket(self, trajectory: Trajectory, run: Callable[[int], Any]) -> Any:
        """Call `run` with the fewest turns, among those compiled, that cover these episodes."""
        bucket = sum(~self.dialogue.covers(trajectory, turns) for turns in self.buckets[:-1])
        return jax.lax.switch(bucket, [partial(run, turns) for turns in self.buckets])


def _scan_filled(
    step: Callable[[Any, Microbatches], tuple[Any, Metrics]], start: Any, batches: Microbatches
) -> tuple[Any, Metrics]:
    """A scan that stops after the last microbatch with a reply, and gives the rest zeros."""
    is_filled = batches.trajectory.played.any(axis=(1, 2))
    if len(is_filled) == 1:
        return jax.lax.scan(step, start, batches)
    step = jax.jit(step)  # So that it is traced once for both uses.

    def at(index: Array | int) -> Microbatches:
        return jax.tree.map(lambda leaf: jnp.asarray(leaf)[index], batches)

    def advance(index: Array, so_far: tuple[Any, Metrics]) -> tuple[Any, Metrics]:
        carry, metrics = step(so_far[0], at(index))
        return carry, {name: so_far[1][name].at[index].set(metrics[name]) for name in metrics}

    blank = {name: jnp.zeros(len(is_filled)) for name in jax.eval_shape(step, start, at(0))[1]}
    end = (is_filled * jnp.arange(1, len(is_filled) + 1)).max()
    return jax.lax.fori_loop(0, end, advance, (start, blank))


@partial(jax.jit, static_argnums=(0, 1))
def forward_pass(passes: Passes, output: Output, policy: Policy, trajectories: Trajectory) -> Any:
    prefix = passes._common_prefix(policy, trajectories)

    def run(batch: Trajectory, turns: int) -> Any:
        if output == "slot_values":
            return slot_values(policy, passes.dialogue, batch, turns, prefix)
        scores = passes._score(policy, batch, turns, prefix)
        return scores.values if output == "values" else scores

    return jax.lax.map(lambda batch: passes._in_bucket(batch, partial(run, batch)), trajectories)
