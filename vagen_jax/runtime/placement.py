"""Chooses the mesh and the attention kernel that a run's model gets."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import jax
from jax.sharding import Mesh

from vagen_jax.config.schema import Config
from vagen_jax.errors import InputError
from vagen_jax.judge.model.placement import devices_left_for_policy
from vagen_jax.models.config import ModelConfig
from vagen_jax.models.layers.kernel_choice import Choice, checked, choose_kernel
from vagen_jax.models.loading.source import initial_policy
from vagen_jax.models.loading.spec import ModelSpec
from vagen_jax.models.parallel.mesh import count_nodes, make_mesh
from vagen_jax.models.policy import Policy
from vagen_jax.models.sharding import check_mesh_divides, max_fsdp_shards
from vagen_jax.runtime import hosts


@dataclass(frozen=True)
class ShardedModel:
    """A model's files and dimensions, and where and how it is computed. It holds no weights."""

    spec: ModelSpec
    config: ModelConfig
    mesh: Mesh
    attention: Choice
    devices: Sequence[jax.Device]  # All of the run's, those of a mesh judge included.

    @classmethod
    def place(cls, config: Config, spec: ModelSpec, devices: Sequence[jax.Device]) -> Self:
        model = config.model.configure(spec)
        mesh = _mesh_for(config, model, devices)
        kernel = choose_kernel(config.model.attention, model, devices[0])
        model = replace(model, attention=kernel.name, mesh=mesh.abstract_mesh)
        return cls(spec, model, mesh, kernel, devices)

    def with_checked_kernel(self, asked: str) -> Self:
        """Tests the attention kernel against XLA's. If it is wrong on any host, all fall back."""
        verdict = hosts.together(partial(checked, self.attention, asked, self.config))
        verdicts = [Choice(*each) for each in hosts.gather(verdict)]
        kernel = max(verdicts, key=lambda choice: choice.name == "xla")
        return replace(self, config=replace(self.config, attention=kernel.name), attention=kernel)

    def initial_policy(self, seed: int) -> Policy:
        """Loads the pretrained weights, or draws random ones."""
        return initial_policy(self.spec, self.config, self.mesh, seed)


def _mesh_for(config: Config, model: ModelConfig, devices: Sequence[jax.Device]) -> Mesh:
    """Builds the mesh. An axis without a size takes as many devices as divide the batch."""
    data, fsdp, tp = config.mesh.data, config.mesh.fsdp, config.mesh.tp
    batch = config.train.batch_size
    check_mesh_divides(model, fsdp or 1, tp)
    devices = devices_left_for_policy(config.judge, devices, (data or 1) * (fsdp or 1) * tp)
    if fsdp is None:  # Within a slice or a node, since it has much to send.
        room = len(devices) // max(data or 1, count_nodes(devices)) // tp
        fsdp = max_fsdp_shards(model, math.gcd(max(room, 1), batch))
    spare = max(len(devices) // (fsdp * tp), 1)
    data = data or max(n for n in range(1, spare + 1) if batch // fsdp % n == 0)
    if batch % (data * fsdp):
        raise InputError(
            f"train.batch_size={batch} must be a multiple of mesh.data x mesh.fsdp = {data * fsdp}"
        )
    return make_mesh(data, fsdp, tp, devices)
