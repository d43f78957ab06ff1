"""A job whose game runs in the policy's compiled program."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import jax
import numpy as np
from jaxtyping import Array, Int

from vagen_jax.collectors.collector import (
    Job,
    Played,
    Player,
    Seeds,
    ValidationLevels,
    longest_demonstrations,
)
from vagen_jax.collectors.resolution import with_default_resolution
from vagen_jax.config.schema import Config
from vagen_jax.envs_jax import build
from vagen_jax.envs_jax.game import Game, State
from vagen_jax.envs_jax.levels.batches import check_levels_exist, distinct_levels, draw_levels
from vagen_jax.errors import InputError
from vagen_jax.judge.judges import Judge
from vagen_jax.judge.subjects import facts_of
from vagen_jax.models.loading.source import open_model
from vagen_jax.models.loading.spec import ModelSpec
from vagen_jax.models.policy import Policy
from vagen_jax.models.sharding import batch_sharding
from vagen_jax.rollout.device.checks import check_trajectory
from vagen_jax.rollout.device.dialogue import DeviceDialogue
from vagen_jax.rollout.device.expert import Script, play_script
from vagen_jax.rollout.device.sampler import Decoding, rollout
from vagen_jax.rollout.device.strategies import SolveWithin, Strategy, uniform
from vagen_jax.rollout.replies.writing import encode_reply
from vagen_jax.rollout.trajectory import Trajectory
from vagen_jax.runtime import hosts
from vagen_jax.training.learner.envrl import DeviceTransitions


@dataclass(frozen=True)
class DeviceJob(Job):
    dialogue: DeviceDialogue
    judge: Judge

    @classmethod
    def prepare(
        cls,
        config: Config,
        model: ModelSpec | None = None,
        devices: Sequence[jax.Device] | None = None,
    ) -> Self:
        """`model` is that of an existing run, and `devices` are those of a plan."""
        if config.needs_host_driver:
            raise InputError(
                "this command covers only the device driver, and this config needs the host "
                "driver; name a built-in game, with no data or host keys"
            )
        env = build(config.game)
        model = model or with_default_resolution(open_model(config.model), config, env.frame_shape)
        talk = config.rollout, config.harness, config.control.blank_frames
        dialogue = DeviceDialogue(env, model, *talk, facts_of(env).describe)
        return cls.around(config, model, dialogue, devices or jax.devices())

    def training_levels(self, seeds: Seeds) -> State:
        return hosts.share_out(partial(draw_levels, self.dialogue.env, "train"), seeds)

    def validation_levels(self) -> ValidationLevels:
        env, count = self.dialogue.env, self.config.val.episodes
        check_levels_exist(env, "val")
        levels = distinct_levels(env, "val", count)
        return ValidationLevels(levels, count, np.asarray(_solution_lengths(env, levels)))

    def play(
        self, policy: Policy, levels: State, seeds: Seeds, greedy: bool = False, top_p: float = 1.0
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

    def roll_out(self, policy: Policy, levels: State, seeds: Seeds) -> Played:
        return Played(self.play(policy, levels, seeds))

    def validation_player(self, policy: Policy) -> Player:
        val = self.config.val
        play = partial(self.play, policy, greedy=val.greedy, top_p=val.top_p)
        return partial(self._in_batches, play)

    def scripted_player(self, backend: str) -> Player:
        strategy = SolveWithin(self.config.game.max_steps) if backend == "solver" else uniform
        return partial(self._in_batches, partial(self._scripted, strategy))

    def demonstrate(self, levels: State, seeds: Seeds) -> Played:
        return Played(
            self._scripted(SolveWithin(self.config.cold_start.solver_moves), levels, seeds)
        )

    def check_demonstrations(self) -> None:
        for reply in longest_demonstrations(self.config, self.dialogue.env):
            encode_reply(self.dialogue, reply)

    def check_training_levels(self) -> None:
        check_levels_exist(self.dialogue.env, "train")

    def new_transitions(self) -> DeviceTransitions:
        return DeviceTransitions(self.dialogue, self.config.envrl.history)

    def close(self) -> None:
        """Its environments are only arrays."""

    def _scripted(self, strategy: Strategy, levels: State, seeds: Seeds) -> Trajectory:
        per_kind = self.config.cold_start.objects_per_kind
        described = partial(facts_of(self.dialogue.env).describe, per_kind=per_kind)
        return jax.device_get(
            play_script(self.dialogue, Script(strategy, described), levels, seeds)
        )

    def _in_batches(
        self, play: Callable[[State, Seeds], Trajectory], levels: State, seeds: Seeds
    ) -> Played:
        """Of the training size, so that training's compiled rollout serves."""
        count, batch, parts = len(seeds), self.config.train.batch_size, []
        for first in range(0, count, batch):
            rows = partial(np.take, indices=np.arange(first, first + batch) % count, axis=0)
            parts.append(replace(play(*jax.tree.map(rows, (levels, seeds))), images=None))
        return Played(jax.tree.map(lambda *leaves: np.concatenate(leaves)[:count], *parts))


@partial(jax.jit, static_argnums=0)
def _solution_lengths(env: Game, levels: State) -> Int[Array, " level"]:
    most = max(env.config.solution_range[1], env.config.max_steps if env.fixed_level else 0)
    return jax.vmap(lambda level: env.solve(level, most).length)(levels)
