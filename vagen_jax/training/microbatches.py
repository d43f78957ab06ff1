"""Splits episodes into microbatches of like length, so that short ones skip their padding."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Float, Int

from vagen_jax import hosts
from vagen_jax.models.axes import BATCH, batch_shards
from vagen_jax.models.parameters import Weights, with_weights
from vagen_jax.models.policy import Policy
from vagen_jax.models.sharding import weight_shardings
from vagen_jax.rollout.dialogue import Dialogue
from vagen_jax.rollout.distribution import Distribution
from vagen_jax.rollout.scoring import Scores, score_replies
from vagen_jax.rollout.trajectory import Trajectory

Metrics = dict[str, Array]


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

    @property
    def sharding(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec(None, BATCH))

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
        return self._over_all(policy, trajectory, values_only=False)

    def values(self, critic: Policy, trajectory: Trajectory) -> Float[Array, "episode turn token"]:
        """The same for the values alone, which need no logits."""
        return self._over_all(critic, trajectory, values_only=True)

    def gradients(
        self,
        policy: Policy,
        weights: Weights,
        batches: Microbatches,
        loss: Callable[[Scores, Trajectory, Any], tuple[Array, Metrics]],
    ) -> tuple[Weights, Metrics]:
        """The gradient for `weights` of `loss` summed over microbatches, and each one's metrics."""
        shardings = weight_shardings(weights, policy.config, self.mesh)

        def accumulate(total: Weights, batch: Microbatches) -> tuple[Weights, Metrics]:
            def differentiate(turns: int) -> tuple[Weights, Metrics]:
                def objective(weights: Weights) -> tuple[Array, Metrics]:
                    model = with_weights(policy, weights)
                    return loss(self._score(model, batch.trajectory, turns), *batch)

                return jax.grad(objective, has_aux=True)(weights)

            gradients, metrics = self._in_bucket(batch.trajectory, differentiate)
            total = jax.tree.map(jnp.add, total, gradients)
            return jax.lax.with_sharding_constraint(total, shardings), metrics

        return jax.lax.scan(accumulate, jax.tree.map(jnp.zeros_like, weights), batches)

    def _over_all(self, policy: Policy, trajectory: Trajectory, values_only: bool) -> Any:
        count = len(trajectory.ids)
        batches, order = self.split(trajectory, None, np.arange(count), count)
        results = hosts.fetch(
            forward_pass(self, values_only, policy, batches.trajectory), self.mesh
        )
        return jax.tree.map(lambda leaf: np.concatenate(leaf)[np.argsort(order)], results)

    def _score(self, policy: Policy, trajectory: Trajectory, turns: int) -> Scores:
        return score_replies(policy, self.dialogue, self.distribution, trajectory, turns)

    def _in_bucket(self, trajectory: Trajectory, run: Callable[[int], Any]) -> Any:
        """Call `run` with the fewest turns, among those compiled, that cover these episodes."""
        most, count = self.dialogue.config.max_turns, self.length_buckets
        buckets = sorted({math.ceil(most * place / count) for place in range(1, count + 1)})
        bucket = (trajectory.played.sum(axis=1).max() > jnp.asarray(buckets)).sum()
        return jax.lax.switch(bucket, [partial(run, turns) for turns in buckets])


@partial(jax.jit, static_argnums=(0, 1))
def forward_pass(
    passes: Passes, values_only: bool, policy: Policy, trajectories: Trajectory
) -> Any:
    def run(batch: Trajectory, turns: int) -> Any:
        scores = passes._score(policy, batch, turns)
        return scores.values if values_only else scores

    return jax.lax.map(lambda batch: passes._in_bucket(batch, partial(run, batch)), trajectories)
