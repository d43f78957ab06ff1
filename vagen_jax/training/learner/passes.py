"""Runs a model over packed sequences, in microbatches of like length so as to skip padding."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Self, cast

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Int

from vagen_jax.config.schema import Config
from vagen_jax.models.decoder import Cache
from vagen_jax.models.parallel.axes import BATCH, batch_shards
from vagen_jax.models.parameters import Weights, with_weights
from vagen_jax.models.policy import Policy
from vagen_jax.models.sharding import weight_shardings
from vagen_jax.rollout.sampling.decoding import read_prefix
from vagen_jax.rollout.sampling.distribution import Distribution
from vagen_jax.runtime import hosts
from vagen_jax.training.learner import scoring
from vagen_jax.training.learner.packing import Sequences, TrainingData
from vagen_jax.training.learner.scoring import Frames, Scores

Metrics = dict[str, Array]
Output = Literal["scores", "values", "slot_values"]
Loss = Callable[[Scores, list[Scores], TrainingData], tuple[Array, Metrics]]
"""Takes the scores of a microbatch's sequences and of its transitions, and that microbatch."""
_Inputs = tuple[Weights, Cache | None]


@dataclass(frozen=True)
class Learner:
    """Runs a model over sequences, forwards and backwards. It holds no weights.

    RL, the cold start, chat files, EnvRL and judge tuning all go through it. Equal learners share
    their compiled programs.

        learner = Learner.of(config, dialogue.distribution, mesh)
        logprobs, entropy, values = learner.forward(policy, pack_episodes(trajectory))
    """

    distribution: Distribution
    mesh: Mesh
    microbatch_size: int
    length_buckets: int = 1
    share_prefix: bool = True

    @classmethod
    def of(cls, config: Config, distribution: Distribution, mesh: Mesh) -> Self:
        """Returns the learner that a run's config asks for."""
        train, is_shared = config.train, config.rollout.share_prefix
        return cls(distribution, mesh, train.microbatch_size, train.length_buckets, is_shared)

    @property
    def sharding(self) -> NamedSharding:
        """The sharding of arrays that lead with [microbatch, row]."""
        return NamedSharding(self.mesh, PartitionSpec(None, BATCH))

    def buckets(self, max_turns: int) -> list[int]:
        """Returns the numbers of turns that a pass is compiled for."""
        count = self.length_buckets
        return sorted({math.ceil(max_turns * place / count) for place in range(1, count + 1)})

    def microbatch_shape(self, size: int) -> tuple[int, int]:
        """Returns how many microbatches hold so many episodes, and the rows of each."""
        shards = batch_shards(self.mesh)
        rows = math.ceil(min(self.microbatch_size, size) / shards) * shards
        return math.ceil(size / rows), rows

    def microbatches(
        self, data: TrainingData, episodes: Int[np.ndarray, " chosen"], size: int
    ) -> TrainingData:
        """Moves some episodes to the mesh, longest first, with empty rows up to `size` episodes."""
        count, rows = self.microbatch_shape(size)
        order = _longest_first(data.sequences, episodes)
        padded = np.pad(order, (0, count * rows - len(order)), mode="edge")
        data = jax.tree.map(lambda leaf: np.asarray(leaf)[padded], data)
        for own in (data.sequences, *data.transitions):
            for leaf in (own.mask, own.turns):
                cast(np.ndarray, leaf)[len(order) :] = 0
        stacked = jax.tree.map(lambda leaf: leaf.reshape(count, rows, *leaf.shape[1:]), data)
        return hosts.put(stacked, self.sharding)

    def forward(self, policy: Policy, sequences: Sequences, output: Output = "scores") -> Any:
        """Runs a forward pass over sequences in host memory, and returns its results there.

        Args:
            output: `scores` are `Scores`. `values` are only those, which need no logits, and
                `slot_values` are the values before every token, observations included.
        """
        episodes = np.arange(len(sequences.ids))
        batches = self.microbatches(TrainingData(sequences), episodes, len(episodes))
        results = hosts.fetch(forward_pass(self, output, policy, batches.sequences), self.mesh)
        places = np.argsort(_longest_first(sequences, episodes))
        return jax.tree.map(lambda leaf: np.concatenate(leaf)[places], results)

    def gradients(
        self, policy: Policy, weights: Weights, batches: TrainingData, loss: Loss
    ) -> tuple[Weights, Metrics]:
        """Returns the gradient of `loss` summed over microbatches, and each one's metrics."""
        shardings = weight_shardings(weights, policy.config, self.mesh)

        def read(weights: Weights) -> Cache | None:
            return self._common_prefix(with_weights(policy, weights), batches.sequences)

        as_read, pull_back = jax.vjp(jax.checkpoint(read) if policy.config.remat else read, weights)
        # Widened, since the microbatches' gradients for it are added up.
        prefix = optax.tree.cast(as_read, jnp.float32)

        def differentiate(batch: TrainingData, turns: int) -> tuple[_Inputs, Metrics]:
            def objective(inputs: _Inputs) -> tuple[Array, Metrics]:
                model = with_weights(policy, inputs[0])
                narrowed = optax.tree.cast_like(inputs[1], as_read)
                return loss(*self._score(model, batch, turns, narrowed), batch)

            return jax.grad(objective, has_aux=True)((weights, prefix))

        def accumulate(total: _Inputs, batch: TrainingData) -> tuple[_Inputs, Metrics]:
            gradients, metrics = self._in_bucket(batch.sequences, partial(differentiate, batch))
            own, of_prefix = optax.tree.add(total, gradients)
            return (jax.lax.with_sharding_constraint(own, shardings), of_prefix), metrics

        nothing = optax.tree.zeros_like((weights, prefix))
        (total, of_prefix), metrics = _scan_filled(accumulate, nothing, batches)
        if prefix is not None:
            total = optax.tree.add(total, pull_back(optax.tree.cast_like(of_prefix, as_read))[0])
        return jax.lax.with_sharding_constraint(total, shardings), metrics

    def _score(
        self, policy: Policy, batch: TrainingData, turns: int, prefix: Cache | None
    ) -> tuple[Scores, list[Scores]]:
        """Scores a microbatch and any of EnvRL's examples, with each frame encoded once for all."""
        sequences, frames = batch.sequences, _frames(policy, batch, turns)
        inputs = self._inputs(policy, sequences, turns, prefix, frames)
        scores = scoring.score_tokens(policy, self.distribution, sequences, turns, *inputs)
        plain, of_transitions = Distribution(self.distribution.banned), []
        for task in batch.transitions:
            images = scoring.images_of_rows(frames, task.row_frames[:, :turns, 0])
            rows = jax.tree.map(lambda leaf: jax.lax.collapse(leaf[:, :turns], 0, 2), task)
            own_prefix = read_prefix(policy, rows.prefix[0])
            of_transitions.append(scoring.score_tokens(policy, plain, rows, 1, own_prefix, images))
        return scores, of_transitions

    def _inputs(
        self,
        policy: Policy,
        sequences: Sequences,
        turns: int,
        prefix: Cache | None,
        frames: Frames | None,
    ) -> tuple[Cache | None, Array | None]:
        """Returns the prefix's cache, which is computed unless given, and each row's images."""
        extent = sequences.layout.extents[turns - 1]
        shown = sequences.row_frames[:, : extent.rows, : extent.frames_per_row]
        images = scoring.images_of_rows(frames, shown)
        if prefix is None and sequences.prefix.size:
            rows = 1 if self.share_prefix else len(sequences.ids) * extent.rows
            prefix = read_prefix(policy, sequences.prefix[0], rows)
        return prefix, images

    def _common_prefix(self, policy: Policy, microbatches: Sequences) -> Cache | None:
        """Computes the prefix once, if several microbatches can share it."""
        is_shared = self.share_prefix and len(microbatches.ids) > 1 and microbatches.prefix.size
        return read_prefix(policy, microbatches.prefix[0, 0]) if is_shared else None

    def _in_bucket(self, sequences: Sequences, run: Callable[[int], Any]) -> Any:
        """Calls `run` with the fewest turns, among those compiled, that cover these episodes."""
        buckets = self.buckets(len(sequences.layout.extents))
        chosen = sum(sequences.turns.max() > turns for turns in buckets[:-1])
        return jax.lax.switch(chosen, [partial(run, turns) for turns in buckets])


@partial(jax.jit, static_argnums=(0, 1))
def forward_pass(learner: Learner, output: Output, policy: Policy, microbatches: Sequences) -> Any:
    """Runs the compiled part of `Learner.forward`, on microbatches that are on the mesh."""
    prefix = learner._common_prefix(policy, microbatches)

    def run(sequences: Sequences, turns: int) -> Any:
        batch = TrainingData(sequences)
        if output != "slot_values":
            scores, _ = learner._score(policy, batch, turns, prefix)
            return scores.values if output == "values" else scores
        slots = jnp.broadcast_to(jnp.arange(sequences.ids.shape[1]), sequences.ids.shape)
        inputs = learner._inputs(policy, sequences, turns, prefix, _frames(policy, batch, turns))
        return policy.values(scoring.hidden_before(slots, policy, sequences, turns, *inputs))

    return jax.lax.map(lambda batch: learner._in_bucket(batch, partial(run, batch)), microbatches)


def _frames(policy: Policy, batch: TrainingData, turns: int) -> Frames | None:
    """Encodes a microbatch's frames, unless a frozen tower's output was kept from the rollout.

    What was kept lacks the frame after the last turn, which EnvRL shows.
    """
    sequences = batch.sequences
    if policy.config.frozen_tower and sequences.images is not None and not batch.transitions:
        return sequences.images
    return scoring.encode_frames(policy, sequences, sequences.layout.extents[turns - 1].frames)


def _longest_first(sequences: Sequences, episodes: Int[np.ndarray, " chosen"]) -> np.ndarray:
    return episodes[np.argsort(-np.asarray(sequences.turns)[episodes], kind="stable")]


def _scan_filled(
    step: Callable[[Any, TrainingData], tuple[Any, Metrics]], start: Any, batches: TrainingData
) -> tuple[Any, Metrics]:
    """Scans up to the last microbatch that is not empty, and gives the rest metrics of zero."""
    is_filled = batches.sequences.turns.any(axis=1)
    if len(is_filled) == 1:
        return jax.lax.scan(step, start, batches)
    step = jax.jit(step)  # So that it is traced once for both uses.

    def at(index: Array | int) -> TrainingData:
        return jax.tree.map(lambda leaf: jnp.asarray(leaf)[index], batches)

    def advance(index: Array, so_far: tuple[Any, Metrics]) -> tuple[Any, Metrics]:
        carry, metrics = step(so_far[0], at(index))
        return carry, {name: so_far[1][name].at[index].set(metrics[name]) for name in metrics}

    blank = {name: jnp.zeros(len(is_filled)) for name in jax.eval_shape(step, start, at(0))[1]}
    end = (is_filled * jnp.arange(1, len(is_filled) + 1)).max()
    return jax.lax.fori_loop(0, end, advance, (start, blank))
