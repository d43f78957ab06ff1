"""Collects episodes of a game that runs in the policy's compiled program."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import jax
import numpy as np
from jaxtyping import Array, Int

from vagen_jax.collectors.collector import (
    Collector,
    Places,
    Player,
    Seeds,
    ValidationLevels,
    longest_demonstrations,
)
from vagen_jax.collectors.resolution import with_default_resolution
from vagen_jax.config.schema import Config
from vagen_jax.envs_jax import build
from vagen_jax.envs_jax.game import Game, State
from vagen_jax.envs_jax.levels.batches import check_levels_exist, distinct_levels, generate_levels
from vagen_jax.errors import InputError
from vagen_jax.judge.games import facts_of
from vagen_jax.models.loading.source import open_model
from vagen_jax.models.loading.spec import ModelSpec
from vagen_jax.models.parallel.axes import batch_shards
from vagen_jax.models.policy import Policy
from vagen_jax.models.sharding import batch_sharding
from vagen_jax.rollout.device import sampler
from vagen_jax.rollout.device.dialogue import DeviceDialogue
from vagen_jax.rollout.device.record import check_trajectory, record
from vagen_jax.rollout.device.replay import play_expert
from vagen_jax.rollout.expert import Expert
from vagen_jax.rollout.record.batch import Batch
from vagen_jax.rollout.replies.writing import encode_reply
from vagen_jax.rollout.trajectory import Trajectory
from vagen_jax.runtime import hosts, overlap
from vagen_jax.runtime.placement import ShardedModel


@dataclass(frozen=True)
class DeviceCollector(Collector):
    """Plays one built-in game with the device driver."""

    dialogue: DeviceDialogue

    @classmethod
    def prepare(
        cls,
        config: Config,
        spec: ModelSpec | None = None,
        devices: Sequence[jax.Device] | None = None,
    ) -> Self:
        """Builds the game's dialogue. `spec` is an existing run's, and `devices` are a plan's."""
        if config.needs_host_driver:
            raise InputError(
                "this command covers only the device driver, and this config needs the host "
                "driver; name a built-in game, with no data or host keys"
            )
        env, is_blank = build(config.game), config.control.blank_frames
        shape = env.frame_shape if env.is_built_in or env.config.render_mode == "vision" else None
        spec = spec or with_default_resolution(open_model(config.model), config, shape)
        describe = facts_of(env).describe
        dialogue = DeviceDialogue(env, spec, config.rollout, config.harness, is_blank, describe)
        return cls(config, ShardedModel.place(config, spec, devices or jax.devices()), dialogue)

    def training_levels(self, seeds: Seeds, places: Places | None = None) -> State:
        return hosts.share_out(partial(generate_levels, self.dialogue.env, "train"), seeds)

    def validation_levels(self) -> ValidationLevels:
        env, count = self.dialogue.env, self.config.val.episodes
        check_levels_exist(env, "val")
        levels = distinct_levels(env, "val", count)
        lengths = np.asarray(_solution_lengths(env, levels)) if env.is_built_in else None
        return ValidationLevels(levels, count, lengths)

    def play(
        self, policy: Policy, levels: State, seeds: Seeds, greedy: bool = False, top_p: float = 1.0
    ) -> Trajectory:
        """Plays one batch, brings it to host memory, and checks it."""
        dialogue, mesh = self.dialogue, self.model.mesh
        inputs = hosts.put((levels, seeds), batch_sharding(mesh))
        played = sampler.rollout(policy, *inputs, greedy, dialogue=dialogue, mesh=mesh, top_p=top_p)
        trajectory = hosts.fetch(overlap.computed(played), mesh)
        check_trajectory(dialogue, trajectory)
        return trajectory

    def rollout(self, policy: Policy, levels: State, seeds: Seeds) -> Batch:
        trajectory = self.play(policy, levels, seeds)
        slots = sampler.slots_computed(self.dialogue, trajectory, batch_shards(self.model.mesh))
        return replace(record(self.dialogue, trajectory), slots=slots)

    def gathered(self, batches: Sequence[Batch], chosen: Int[np.ndarray, " episode"]) -> Batch:
        parts = (batch.trajectory for batch in batches)
        trajectory = jax.tree.map(lambda *leaves: np.concatenate(leaves)[chosen], *parts)
        histories = [each for batch in batches for each in batch.histories]
        return Batch(self.dialogue, trajectory, [histories[index] for index in chosen])

    def validation_player(self, policy: Policy) -> Player:
        val = self.config.val
        play = partial(self.play, policy, greedy=val.greedy, top_p=val.top_p)
        return partial(self._in_batches, play)

    def scripted_player(self, backend: str) -> Player:
        moves = self.config.game.max_steps if backend == "solver" else None
        return partial(self._in_batches, partial(self._play_expert, moves))

    def demonstrate(self, levels: State, seeds: Seeds) -> Batch:
        moves = self.config.cold_start.solver_moves
        return record(self.dialogue, self._play_expert(moves, levels, seeds))

    def check_demonstrations(self) -> None:
        env = self.dialogue.env
        if self.config.cold_start.solver_moves and not env.can_solve:
            env.solve(env.blank_state, 1)  # It raises, and says what to do.
        for reply in longest_demonstrations(self.config, env):
            encode_reply(self.dialogue, reply)

    def check_training_levels(self) -> None:
        check_levels_exist(self.dialogue.env, "train")

    def close(self) -> None:
        """Does nothing, since its environments are only arrays."""

    def _play_expert(self, solver_moves: int | None, levels: State, seeds: Seeds) -> Trajectory:
        env, per_kind = self.dialogue.env, self.config.cold_start.objects_per_kind
        expert = Expert(env, solver_moves, partial(facts_of(env).describe, per_kind=per_kind))
        return jax.device_get(play_expert(self.dialogue, expert, levels, seeds))

    def _in_batches(
        self, play: Callable[[State, Seeds], Trajectory], levels: State, seeds: Seeds
    ) -> Batch:
        """Plays in batches of the training size, so that training's compiled rollout serves."""
        count, size, parts = len(seeds), self.config.train.batch_size, []
        for first in range(0, count, size):
            rows = partial(np.take, indices=np.arange(first, first + size) % count, axis=0)
            parts.append(replace(play(*jax.tree.map(rows, (levels, seeds))), images=None))
        joined = jax.tree.map(lambda *leaves: np.concatenate(leaves)[:count], *parts)
        return record(self.dialogue, joined)


@partial(jax.jit, static_argnums=0)
def _solution_lengths(env: Game, levels: State) -> Int[Array, " level"]:
    most = max(env.config.solution_range[1], env.config.max_steps if env.fixed_level else 0)
    return jax.vmap(lambda level: env.solve(level, most).length)(levels)
