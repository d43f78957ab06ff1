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
from vagen_jax.models.layers.kernel_choice import Choice, checked, choose_kernel, plainest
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
    devices: Sequence[jax.Device]  # All of the run's but the sampler's own, so a mesh judge's too.
    sampler: "ShardedModel | None" = None  # The same model, on `mesh.rollout_devices`.

    @classmethod
    def place(cls, config: Config, spec: ModelSpec, devices: Sequence[jax.Device]) -> Self:
        """Lays a run's policy out over the devices, as its config says."""
        model, asked = config.model.configure(spec), config.model.attention
        devices, samplers = _without_samplers(config, devices)
        placed = cls.on(_mesh_for(config, model, devices), spec, model, asked, devices)
        if not samplers:
            return placed
        mesh = _samplers_mesh(config, placed.mesh, samplers)
        return replace(placed, sampler=cls.on(mesh, spec, model, asked, samplers))

    @classmethod
    def on(
        cls,
        mesh: Mesh,
        spec: ModelSpec,
        model: ModelConfig,
        attention: str,
        devices: Sequence[jax.Device],
    ) -> Self:
        """Puts a model on a mesh that exists. `attention` is the kernel that is asked for."""
        check_mesh_divides(model, mesh.shape["fsdp"], mesh.shape["tp"])
        kernel = choose_kernel(attention, model, devices[0])
        model = replace(model, attention=kernel.name, mesh=mesh.abstract_mesh)
        return cls(spec, model, mesh, kernel, devices)

    def with_checked_kernel(self, asked: str) -> Self:
        """Tests the attention kernel against XLA's. If it is wrong on any host, all fall back."""
        verdict = hosts.together(partial(checked, self.attention, asked, self.config))
        return self._with_kernel(plainest(Choice(*each) for each in hosts.gather(verdict)))

    def _with_kernel(self, kernel: Choice) -> Self:
        config, sampler = replace(self.config, attention=kernel.name), self.sampler
        sampler = sampler and sampler._with_kernel(kernel)
        return replace(self, config=config, attention=kernel, sampler=sampler)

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


def _without_samplers(
    config: Config, devices: Sequence[jax.Device]
) -> tuple[Sequence[jax.Device], Sequence[jax.Device]]:
    """Returns the devices that `mesh.rollout_devices` leaves, and those that it takes: the last."""
    if not (count := config.mesh.rollout_devices):
        return devices, []
    if len({device.process_index for device in devices}) > 1:
        raise InputError(
            "mesh.rollout_devices needs one host, since hosts talk through all their devices, and "
            "would wait for the sampler's; with 0, slow environments and judges still overlap"
        )
    if count >= len(devices):
        raise InputError(
            f"mesh.rollout_devices={count} leaves the learner none of the {len(devices)} devices "
            "that JAX sees (on a CPU, JAX_NUM_CPU_DEVICES=8 simulates eight)"
        )
    return devices[:-count], devices[-count:]


def _samplers_mesh(config: Config, learners: Mesh, devices: Sequence[jax.Device]) -> Mesh:
    """Shards the weights as the learner does, as far as the devices allow."""
    tp, batch = learners.shape["tp"], config.train.batch_size
    if len(devices) % tp or batch % (shards := len(devices) // tp):
        raise InputError(
            f"mesh.rollout_devices={len(devices)} must be mesh.tp={tp} times a divisor of "
            f"train.batch_size={batch}"
        )
    fsdp = math.gcd(learners.shape["fsdp"], shards)
    return make_mesh(shards // fsdp, fsdp, tp, devices)
