"""Runs a model over packed microbatches, forwards and backwards."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh
from jaxtyping import Array

from vagen_jax.config.schema import Config
from vagen_jax.models.compiling import ModelProgram
from vagen_jax.models.config import ModelConfig
from vagen_jax.models.parallel.axes import batch_shards
from vagen_jax.models.parameters import Weights, named_leaves
from vagen_jax.models.policy import Policy, policy_of
from vagen_jax.models.sharding import batch_sharding, weight_shardings
from vagen_jax.rollout.sampling.distribution import Distribution
from vagen_jax.runtime import hosts, overlap
from vagen_jax.runtime.placement import ShardedModel
from vagen_jax.training.learner import scoring
from vagen_jax.training.learner.data import Bounds, Labels, TrainingData
from vagen_jax.training.learner.microbatch import Microbatch
from vagen_jax.training.learner.packing import Packer
from vagen_jax.training.learner.scoring import ImageTokens, Scores
from vagen_jax.training.learner.shapes import Shape, row_shapes

Metrics = dict[str, Any]
Loss = Callable[[Scores, Labels], tuple[Array, Metrics]]
"""Returns a microbatch's share of the loss. It must be a `jax.tree_util.Partial`."""


@dataclass(frozen=True)
class Learner:
    """Runs a model over conversations, forwards and backwards. It holds no weights.

    RL, the cold start, chat files, EnvRL and judge tuning all go through it. Equal learners share
    their compiled programs.

        learner = Learner.of(config, dialogue.distribution, collector.model)
        logprobs = learner.forward(policy, TrainingData.of_episodes(trajectory)).logprobs
    """

    distribution: Distribution | None  # Without one it computes only values, as for a critic.
    model: ModelConfig
    mesh: Mesh
    microbatch_size: int
    length_buckets: int | None = 1
    share_prefix: bool = True
    top_k: int = 0  # Its scores then list so many likeliest tokens, as a teacher's do.

    @classmethod
    def of(cls, config: Config, distribution: Distribution, model: ShardedModel) -> Self:
        """Returns the learner that a run's config asks for."""
        sizes = config.train.microbatch_size, config.train.length_buckets
        return cls(distribution, model.config, model.mesh, *sizes, config.rollout.share_prefix)

    @property
    def of_values(self) -> Self:
        """The same learner without logits."""
        return replace(self, distribution=None)

    def shapes(self, bounds: Bounds, frame_tokens: int, size: int) -> tuple[Shape, ...]:
        """Returns the shapes of the rows for a minibatch of up to `size` episodes."""
        shards, bounds = batch_shards(self.mesh), bounds if self._shares else bounds.unshared()
        together, in_all = math.ceil(self.microbatch_size / shards), math.ceil(size / shards)
        # One device has many rows, and pads only the last. Several have few, and pad one each.
        widths = self.length_buckets or (1 if shards == 1 else 4)
        return row_shapes(bounds, self.model, frame_tokens, together, in_all, widths)

    def microbatches(self, data: TrainingData, size: int | None = None) -> list[Microbatch]:
        """Packs data, in host memory. Any data of up to `size` episodes gets the same shapes."""
        return list(self._packed(data, size))

    def forward(self, policy: Policy, data: TrainingData, size: int | None = None) -> Scores:
        """Returns the scores of the data's labels, in host memory. They are zero where unscored."""
        weights, entries, results = named_leaves(policy), [], list[Scores]()
        # A reference may be in int8 where the policy that trains is not.
        learner = replace(self, model=replace(self.model, int8=policy.config.int8))
        for batch in self._packed(data, size):  # The devices work while the next is packed.
            entries.append(batch.rows.entries)
            results.append(forward_pass(learner, weights, self._on_mesh(batch, after=results)))
        scores = jax.tree.map(partial(_zeros_for, len(data.labels.task)), results[0])
        for own, result in zip(entries, results, strict=True):
            found = hosts.fetch(overlap.computed(result), self.mesh)
            for whole, part in zip(*map(jax.tree.leaves, (scores, found)), strict=True):
                whole[own[own >= 0]] = part[own >= 0]
        return scores

    def gradients(
        self, weights: Weights, frozen: Weights, batches: Sequence[Microbatch], loss: Loss
    ) -> tuple[Weights, list[Metrics]]:
        """Returns the gradient of `loss` summed over microbatches, and each one's metrics."""
        total, metrics = no_gradients(self, weights), list[Metrics]()
        for batch in batches:
            placed = self._on_mesh(batch, after=metrics)
            total, own = backward_pass(self, total, weights, frozen, placed, loss)
            metrics.append(own)
        return total, hosts.fetch(overlap.computed(metrics), self.mesh)

    @property
    def _shares(self) -> bool:
        """A recurrent state runs along a row, and cannot go back to where a branch began."""
        return self.share_prefix and not self.model.decoder.recurrent_layers

    def _packed(self, data: TrainingData, size: int | None) -> Iterator[Microbatch]:
        shapes = self.shapes(data.bounds, data.layout.frame_tokens, size or data.episodes)
        data = data if self.model.frozen_tower else replace(data, images=None)
        packer = Packer(data, self.model.image_token_id, self._shares, self.model.decoder.experts)
        # A GPU's host must wait at a loop whose length is data, and cannot prepare the next pass.
        # That costs more than a little padding. With several shapes it waits at their choice too.
        is_tight = len(shapes) == 1 and shapes[0].scored < shapes[0].slots
        scores_padding = is_tight and self.mesh.devices.flat[0].platform == "gpu"
        for batch in packer.microbatches(shapes, batch_shards(self.mesh)):
            yield replace(batch, most_scored=None) if scores_padding else batch

    def _on_mesh(self, batch: Microbatch, after: Sequence[Any]) -> Microbatch:
        """Waits for all earlier passes' results but the last, so that inputs do not pile up."""
        placed = replace(batch, rows=hosts.put(batch.rows, batch_sharding(self.mesh)))
        jax.block_until_ready(overlap.computed(after[-2:-1]))
        return placed

    def _embed_frames(self, policy: Policy, batch: Microbatch, own: Weights) -> ImageTokens | None:
        return scoring.embed_frames(policy, own, batch, self.mesh.devices.flat[0].platform)

    def _score(
        self, policy: Policy, weights: Weights, images: ImageTokens | None, batch: Microbatch
    ) -> Scores:
        """Scores a microbatch, and encodes its frames unless their `images` are given."""
        images = self._embed_frames(policy, batch, weights) if images is None else images
        return scoring.score_tokens(policy, weights, images, batch, self.distribution, self.top_k)

    def _sharded(self, gradients: Weights) -> Weights:
        shardings = weight_shardings(gradients, self.model, self.mesh)
        return jax.lax.with_sharding_constraint(gradients, shardings)


@partial(ModelProgram, static_argnums=0)
def forward_pass(learner: Learner, weights: Weights, batch: Microbatch) -> Scores:
    """Scores a microbatch that is on the mesh."""
    policy = policy_of(learner.model, weights)
    images = None if batch.shapes[-1].at_once else learner._embed_frames(policy, batch, {})

    def score(own: Microbatch) -> Scores:
        scores = learner._score(policy, {}, images, own)
        missing = batch.shapes[-1].scored - own.rows.before.shape[1]
        return jax.tree.map(
            lambda leaf: jnp.pad(leaf, ((0, 0), (0, missing), (0, 0))[: leaf.ndim]), scores
        )

    return _in_its_shape(score, batch)


@partial(ModelProgram, static_argnums=0, donate_argnums=1)
def backward_pass(
    learner: Learner,
    total: Weights,
    weights: Weights,
    frozen: Weights,
    batch: Microbatch,
    loss: Loss,
) -> tuple[Weights, Metrics]:
    """Adds a microbatch's gradient to `total`, which is used up, and returns its metrics too."""
    policy = policy_of(learner.model, weights | frozen)
    # A tower that takes chunks is run outside the choice of a shape, so that it is compiled once.
    is_apart = not batch.shapes[-1].at_once
    tower = {name: weights[name] for name in weights if is_apart and name.startswith("visual.")}
    rest = {name: weights[name] for name in weights if name not in tower}
    embed = partial(learner._embed_frames, policy, batch) if is_apart else lambda _: None
    images, pull_back = jax.vjp(embed, tower)

    def added(gradients: Weights) -> Weights:
        return {name: total[name] + gradient for name, gradient in gradients.items()}

    def differentiate(own: Microbatch) -> tuple[Weights, ImageTokens | None, Metrics]:
        def objective(rest: Weights, images: ImageTokens | None) -> tuple[Array, Metrics]:
            return loss(learner._score(policy, rest, images, own), own.rows.labels)

        (gradients, d_images), metrics = jax.grad(objective, (0, 1), has_aux=True)(rest, images)
        return learner._sharded(added(gradients)), d_images if tower else None, metrics

    summed, d_images, metrics = _in_its_shape(differentiate, batch)
    if tower:
        summed |= added(pull_back(d_images)[0])
    return learner._sharded(summed), metrics


@partial(jax.jit, static_argnums=0)
def no_gradients(learner: Learner, weights: Weights) -> Weights:
    """Returns zeros that are shaped and sharded as the weights are."""
    return learner._sharded(optax.tree.zeros_like(weights))


def _zeros_for(tokens: int, by_row: np.ndarray) -> np.ndarray:
    return np.zeros((tokens, *by_row.shape[2:]), by_row.dtype)


def _in_its_shape(run: Callable[[Microbatch], Any], batch: Microbatch) -> Any:
    """Calls `run` on a microbatch that is cut down to its own shape. Every shape is compiled."""
    branches = [lambda shape=shape: run(batch.narrowed(shape)) for shape in batch.shapes]
    return jax.lax.switch(batch.shape, branches)
