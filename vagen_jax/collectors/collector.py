"""What a config turns into before any model runs: a dialogue, a mesh, a judge, and a driver."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Int, UInt32

from vagen_jax.config.schema import Config
from vagen_jax.envs_jax.game import Game
from vagen_jax.errors import InputError
from vagen_jax.judge.judges import Judge, open_judge
from vagen_jax.judge.model.mesh import MeshModel
from vagen_jax.judge.model.placement import devices_for_judge, devices_left_for_policy
from vagen_jax.judge.subjects import facts_of
from vagen_jax.models.config import ModelConfig
from vagen_jax.models.layers.kernel_choice import Choice, checked, choose_kernel
from vagen_jax.models.loading.source import initial_policy
from vagen_jax.models.loading.spec import ModelSpec
from vagen_jax.models.parallel.mesh import count_islands, make_mesh
from vagen_jax.models.policy import Policy
from vagen_jax.models.sharding import check_mesh_divides, widest_fsdp
from vagen_jax.rollout.dialogue import Dialogue
from vagen_jax.rollout.host.episode import Episode
from vagen_jax.rollout.replies.writing import longest_replies
from vagen_jax.rollout.trajectory import Trajectory
from vagen_jax.runtime import hosts
from vagen_jax.training.learner.envrl import Transitions
from vagen_jax.training.learner.passes import Passes

Levels = Any
"""Where some episodes start: stacked states, or under the host driver a list of tasks."""
Seeds = UInt32[np.ndarray, "episode 2"]


class Played(NamedTuple):
    trajectory: Trajectory  # In host memory.
    episodes: Sequence[Episode] | None = None  # The host driver's, with their texts.
    environment_seconds: float | None = None


Player = Callable[[Levels, Seeds], Played]
"""Plays any number of levels, given their episode seeds."""


class ValidationLevels(NamedTuple):
    levels: Levels
    size: int
    solution_lengths: Int[np.ndarray, " level"] | None


@dataclass(frozen=True)
class Job(ABC):
    config: Config
    model: ModelSpec
    dialogue: Dialogue
    mesh: Mesh
    model_config: ModelConfig
    judge: Judge | None  # None if no environment has a truth to judge by.
    devices: Sequence[jax.Device]
    attention: Choice

    @classmethod
    def around(
        cls,
        config: Config,
        model: ModelSpec,
        dialogue: Dialogue,
        devices: Sequence[jax.Device],
        *own_fields: Any,
    ) -> Self:
        model_config, judge = config.model.configure(model), None
        model_config.decoder.check_length(
            dialogue.context_tokens, "lower rollout.max_context_tokens"
        )
        mesh = _mesh_for(config, model_config, devices)
        kernel = choose_kernel(config.model.attention, model_config, devices[0])
        model_config = replace(model_config, attention=kernel.name, mesh=mesh.abstract_mesh)
        if dialogue.env is not None:
            its = devices_for_judge(config.judge, devices, mesh)
            judge = open_judge(config.judge, dialogue.env, its, its[0] in mesh.devices.flat)
        return cls(config, model, dialogue, mesh, model_config, judge, devices, kernel, *own_fields)

    @abstractmethod
    def training_levels(self, seeds: Seeds) -> Levels: ...

    @abstractmethod
    def validation_levels(self) -> ValidationLevels: ...

    @abstractmethod
    def roll_out(self, policy: Policy, levels: Levels, seeds: Seeds) -> Played:
        """A training batch."""

    @abstractmethod
    def validation_player(self, policy: Policy) -> Player: ...

    @abstractmethod
    def scripted_player(self, backend: str) -> Player:
        """The `solver`, or a `random` player."""

    @abstractmethod
    def demonstrate(self, levels: Levels, seeds: Seeds) -> Played:
        """A cold start's lessons."""

    @abstractmethod
    def check_demonstrations(self) -> None:
        """Refuse at start-up what `demonstrate` would fail on."""

    @abstractmethod
    def check_training_levels(self) -> None:
        """The same for `training_levels`."""

    @abstractmethod
    def new_transitions(self) -> Transitions: ...

    @abstractmethod
    def close(self) -> None:
        """End any environments."""

    def with_checked_kernel(self) -> Self:
        """If the kernel is wrong on any host, all fall back."""
        check = partial(checked, self.attention, self.config.model.attention, self.model_config)
        verdicts = [Choice(*each) for each in hosts.gather(hosts.together(check))]
        kernel = max(verdicts, key=lambda choice: choice.name == "xla")
        model_config = replace(self.model_config, attention=kernel.name)
        return replace(self, model_config=model_config, attention=kernel)

    @property
    def mesh_judge(self) -> MeshModel | None:
        answerer = self.judge and self.judge.answerer
        return answerer if isinstance(answerer, MeshModel) else None

    def about_judge(self) -> dict[str, Any] | None:
        """What the config leaves unsaid about a judge that is a model."""
        if not self.config.judge.uses_model or self.judge is None:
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
        sizes = train.microbatch_size, train.length_buckets
        transitions = self.new_transitions() if self.config.envrl.enabled else None
        return Passes(dialogue, dialogue.distribution, self.mesh, *sizes, transitions)


def longest_demonstrations(config: Config, env: Game) -> list[tuple[str, ...]]:
    longest = facts_of(env).longest_description(config.cold_start.objects_per_kind)
    return longest_replies(env, longest)


def _mesh_for(config: Config, model: ModelConfig, devices: Sequence[jax.Device]) -> Mesh:
    """An axis without a size takes as many of the other devices as divide the batch."""
    data, fsdp, tp = config.mesh.data, config.mesh.fsdp, config.mesh.tp
    batch = config.train.batch_size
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
