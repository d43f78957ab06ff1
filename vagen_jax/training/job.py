"""What a config turns into before any model runs: a dialogue, a mesh, a judge, and checks."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import UInt32

from vagen_jax import hosts
from vagen_jax.config.schema import Config
from vagen_jax.envs_jax import build
from vagen_jax.envs_jax.grid import State
from vagen_jax.envs_jax.levels import draw_levels
from vagen_jax.errors import InputError
from vagen_jax.judge.descriptions import describe
from vagen_jax.judge.judges import Judge, open_judge
from vagen_jax.judge.mesh import MeshModel
from vagen_jax.judge.placement import devices_for_judge, devices_left_for_policy
from vagen_jax.models.config import ModelConfig
from vagen_jax.models.kernel_choice import Choice, checked, choose_kernel
from vagen_jax.models.mesh import count_islands, make_mesh
from vagen_jax.models.policy import Policy
from vagen_jax.models.sharding import batch_sharding, check_mesh_divides, widest_fsdp
from vagen_jax.models.source import initial_policy, open_model
from vagen_jax.models.spec import ModelSpec
from vagen_jax.rollout.checks import check_trajectory
from vagen_jax.rollout.dialogue import Dialogue
from vagen_jax.rollout.sampler import Decoding, rollout
from vagen_jax.rollout.scripted import Script
from vagen_jax.rollout.strategies import Strategy
from vagen_jax.rollout.trajectory import Trajectory
from vagen_jax.rollout.transitions import Transitions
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
    devices: Sequence[jax.Device]
    attention: Choice

    @classmethod
    def prepare(
        cls,
        config: Config,
        model: ModelSpec | None = None,
        devices: Sequence[jax.Device] | None = None,
    ) -> "Job":
        """`model` is that of an existing run, and `devices` are those of a plan."""
        env, devices = build(config.env), devices or jax.devices()
        model = model or open_model(config.model)
        model_config = config.model.configure(model)
        mesh = _mesh_for(config, model_config, devices)
        kernel = choose_kernel(config.model.attention, model_config, devices[0])
        model_config = replace(model_config, attention=kernel.name, mesh=mesh.abstract_mesh)
        dialogue = Dialogue(env, model, config.rollout, config.harness, config.control.blank_frames)
        its = devices_for_judge(config.judge, devices, mesh)
        judge = open_judge(config.judge, env, its, its[0] in mesh.devices.flat)
        return cls(config, model, dialogue, mesh, model_config, judge, devices, kernel)

    def with_checked_kernel(self) -> "Job":
        """If the kernel is wrong on any host, all fall back."""
        check = partial(checked, self.attention, self.config.model.attention, self.model_config)
        verdicts = [Choice(*each) for each in hosts.gather(hosts.together(check))]
        kernel = max(verdicts, key=lambda choice: choice.name == "xla")
        model_config = replace(self.model_config, attention=kernel.name)
        return replace(self, model_config=model_config, attention=kernel)

    def training_levels(self, seeds: UInt32[np.ndarray, "episode 2"]) -> State:
        return hosts.share_out(partial(draw_levels, self.dialogue.env, "train"), seeds)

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
        sizes, envrl = (train.microbatch_size, train.length_buckets), self.config.envrl
        transitions = Transitions(dialogue, envrl.history) if envrl.enabled else None
        return Passes(dialogue, dialogue.distribution, self.mesh, *sizes, transitions)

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
        inputs = hosts.put((levels, seeds), batch_sharding(self.mesh))
        decoding = Decoding(greedy, self.dialogue.context_tokens)
        trajectory = hosts.fetch(
            rollout(policy, *inputs, decoding, dialogue=self.dialogue, mesh=self.mesh, top_p=top_p),
            self.mesh,
        )
        check_trajectory(self.dialogue, trajectory)
        return trajectory


def _mesh_for(config: Config, model: ModelConfig, devices: Sequence[jax.Device]) -> Mesh:
    """An axis without a size takes as many of the other devices as divide the batch."""
    data, fsdp, tp, batch = (
        config.mesh.data,
        config.mesh.fsdp,
        config.mesh.tp,
        config.train.batch_size,
    )
    check_mesh_divides(model, fsdp or 1, tp)
    devices = devices_left_for_policy(config.judge, devices, (data or 1) * (fsdp or 1) * tp)
    if fsdp is None:  # Within a slice or a node, since it has much to send.
        room = len(devices) // max(data or 1, count_islands(devices)) // tp
        fsdp = widest_fsdp(model, math.gcd(max(room, 1), batch))
    spare = max(len(devices) // (fsdp * tp), 1)
    data = data or max(n for n in range(1, spare + 1) if batch // fsdp % n == 0)
    if batch % (data * fsdp):
        raise InputError(
            f"train.batch_size={batch} must be a multiple of mesh.data x mesh.fsdp = {data * fsdp}"
        )
    return make_mesh(data, fsdp, tp, devices)
