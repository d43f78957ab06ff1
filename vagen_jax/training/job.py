"""What a config turns into before any model runs: a dialogue, a mesh, a judge, and checks."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import UInt32

from vagen_jax.config.schema import Config
from vagen_jax.envs_jax import build
from vagen_jax.envs_jax.grid import State
from vagen_jax.errors import InputError
from vagen_jax.judge.descriptions import describe
from vagen_jax.judge.judges import Judge, open_judge
from vagen_jax.judge.mesh import MeshModel
from vagen_jax.judge.placement import devices_for_judge, devices_left_for_policy
from vagen_jax.models.config import ModelConfig
from vagen_jax.models.policy import Policy
from vagen_jax.models.sharding import batch_sharding, check_mesh_divides, make_mesh
from vagen_jax.models.source import initial_policy, open_model
from vagen_jax.models.spec import ModelSpec
from vagen_jax.rollout.checks import check_trajectory
from vagen_jax.rollout.dialogue import Dialogue
from vagen_jax.rollout.sampler import Decoding, rollout
from vagen_jax.rollout.scripted import Script
from vagen_jax.rollout.strategies import Strategy
from vagen_jax.rollout.trajectory import Trajectory
from vagen_jax.training.microbatches import Passes

Player = Callable[[State, UInt32[np.ndarray, "episode 2"]], Trajectory]
"""Plays a batch of levels, given their episode seeds."""


@dataclass(frozen=True)
class Job:
    config: Config
    model: ModelSpec
    dialogue: Dialogue
    mesh: Mesh
    model_config: ModelConfig
    judge: Judge

    @classmethod
    def prepare(cls, config: Config, model: ModelSpec | None = None) -> "Job":
        """`model` is that of an existing run; without it, the config's is built."""
        env = build(config.env)
        model = model or open_model(config.model)
        model_config = config.model.configure(model)
        mesh = _mesh_for(config, model_config)
        dialogue = Dialogue(env, model, config.rollout, config.control.blank_frames)
        devices = devices_for_judge(config.judge, mesh)
        judge = open_judge(config.judge, env, devices, devices[0] in mesh.devices.flat)
        return cls(config, model, dialogue, mesh, model_config, judge)

    @property
    def mesh_judge(self) -> MeshModel | None:
        return self.judge.answerer if isinstance(self.judge.answerer, MeshModel) else None

    def about_judge(self) -> dict[str, Any] | None:
        """What the config leaves unsaid about a judge that is a model."""
        if not self.config.judge.uses_model:
            return None
        spec = self.mesh_judge and self.mesh_judge.spec
        return {
            "prompt": self.judge.question.opening,
            "hub_origin": spec and spec.origin and spec.origin._asdict(),
            "weights": spec and spec.weights and spec.weights.fingerprint(),
        }

    def initial_policy(self) -> Policy:
        return initial_policy(self.model, self.model_config, self.mesh, self.config.seed)

    @cached_property
    def passes(self) -> Passes:
        dialogue, train = self.dialogue, self.config.train
        return Passes(
            dialogue, dialogue.distribution, self.mesh, train.microbatch_size, train.length_buckets
        )

    def script(self, strategy: Strategy) -> Script:
        per_kind = self.config.cold_start.objects_per_kind
        return Script(strategy, partial(describe, per_kind=per_kind))

    def validation_player(self, policy: Policy) -> Player:
        return partial(
            self.play, policy, greedy=self.config.val.greedy, top_p=self.config.val.top_p
        )

    def play(
        self,
        policy: Policy,
        levels: State,
        seeds: UInt32[np.ndarray, "episode 2"],
        greedy: bool = False,
        top_p: float = 1.0,
    ) -> Trajectory:
        """One batch of episodes, brought to host memory and checked."""
        inputs = jax.device_put((levels, seeds), batch_sharding(self.mesh))
        decoding = Decoding(greedy, self.dialogue.context_tokens)
        trajectory = jax.device_get(
            rollout(policy, *inputs, decoding, dialogue=self.dialogue, mesh=self.mesh, top_p=top_p)
        )
        check_trajectory(self.dialogue, trajectory)
        return trajectory


def _mesh_for(config: Config, model: ModelConfig) -> Mesh:
    """Without `mesh.data`, that axis takes as many of the other devices as divide the batch."""
    fsdp, tp, batch = config.mesh.fsdp, config.mesh.tp, config.train.batch_size
    check_mesh_divides(model, fsdp, tp)
    devices = devices_left_for_policy(config.judge, (config.mesh.data or 1) * fsdp * tp)
    spare = max(len(devices) // (fsdp * tp), 1)
    data = config.mesh.data or max(n for n in range(1, spare + 1) if batch // fsdp % n == 0)
    if batch % (data * fsdp):
        raise InputError(
            f"train.batch_size={batch} must be a multiple of mesh.data x mesh.fsdp = {data * fsdp}"
        )
    return make_mesh(data, fsdp, tp, devices)
