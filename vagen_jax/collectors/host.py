"""Collects episodes of environments that run in Python, or on servers."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import Int

from vagen_jax.collectors import probing
from vagen_jax.collectors.collector import (
    Collector,
    Places,
    Player,
    Seeds,
    ValidationLevels,
    longest_demonstrations,
)
from vagen_jax.collectors.resolution import with_default_resolution
from vagen_jax.collectors.tasks import TaskSampler, with_game_options
from vagen_jax.config.groups import MAX_EPISODES
from vagen_jax.config.schema import Config
from vagen_jax.envs_host.workers.hosts import SharedPool
from vagen_jax.envs_host.workers.pool import Pool
from vagen_jax.envs_jax import build
from vagen_jax.envs_jax.settings import GameConfig
from vagen_jax.errors import EnvironmentsFailed, InputError, TooFewEpisodes
from vagen_jax.models.loading.source import open_model
from vagen_jax.models.loading.spec import ModelSpec
from vagen_jax.models.parallel.axes import batch_shards
from vagen_jax.models.policy import Policy
from vagen_jax.rollout.host import driver, scripted
from vagen_jax.rollout.host.dialogue import HostDialogue
from vagen_jax.rollout.host.history import HostHistory
from vagen_jax.rollout.host.protocol import Failure, Task
from vagen_jax.rollout.host.record import record
from vagen_jax.rollout.host.sampler import Sampler
from vagen_jax.rollout.record.batch import Batch
from vagen_jax.rollout.record.history import failure_warning
from vagen_jax.rollout.replies.writing import encode_reply
from vagen_jax.rollout.sampling.keys import as_seed
from vagen_jax.rollout.trajectory import Stop
from vagen_jax.runtime import hosts
from vagen_jax.runtime.placement import ShardedModel
from vagen_jax.runtime.progress import say

_LONGEST_NOTE = 500


@dataclass(frozen=True)
class HostCollector(Collector):
    """Plays any mix of environments with the host driver."""

    dialogue: HostDialogue
    tasks: TaskSampler
    pool: Pool
    trial_rewards: Mapping[str, float]  # What one step paid at start-up, by source.
    max_open: int  # On all hosts together.

    @classmethod
    def prepare(
        cls,
        config: Config,
        spec: ModelSpec | None = None,
        devices: Sequence[jax.Device] | None = None,
    ) -> Self:
        """Starts each environment once, to see what it shows.

        `spec` is an existing run's, and `devices` are a plan's.
        """
        tasks = hosts.together(partial(TaskSampler, config))
        pool = (Pool if jax.process_count() == 1 else SharedPool)(config.host)
        try:
            openings = probing.probe(pool, [*tasks.train, *tasks.val])
            notes = (each.info.get("about") for _, each in openings)
            for about in dict.fromkeys(note for note in notes if isinstance(note, str)):
                say(f"note: {about[:_LONGEST_NOTE]}")
            tasks.train[0] = probing.with_size_of(tasks.train[0], openings[0][1])
            tasks.val = [probing.with_split_size(pool, tasks, each) for each in tasks.val]
            rewards = probing.trial_rewards(pool, openings)
            max_open = hosts.on_leader(partial(probing.max_open, config, openings))
            frame_shape = probing.frame_shape_for(config, openings)
            spec = spec or with_default_resolution(open_model(config.model), config, frame_shape)
            dialogue = probing.dialogue_for(config, spec, openings)
            model = ShardedModel.place(config, spec, devices or jax.devices())
            return cls(config, model, dialogue, tasks, pool, rewards, max_open)
        except BaseException:
            pool.close()
            raise

    def training_levels(self, seeds: Seeds, places: Places | None = None) -> list[Task]:
        return self.tasks.training_tasks(seeds, places)

    def validation_levels(self) -> ValidationLevels:
        tasks = self.tasks.validation_tasks()
        if len(tasks) < (asked := self.config.val.episodes) < MAX_EPISODES:
            say(f"note: validation has {len(tasks)} different tasks, and not val.episodes={asked}")
        return ValidationLevels(tasks, len(tasks), None, self.tasks.shares_tasks())

    def rollout(self, policy: Policy, levels: Sequence[Task], seeds: Seeds) -> Batch:
        return self._play(partial(self._sampler, policy, False, 1.0), levels, seeds)

    def gathered(self, batches: Sequence[Batch], chosen: Int[np.ndarray, " episode"]) -> Batch:
        histories: list[Any] = [each for batch in batches for each in batch.histories]
        return self._recorded([histories[index] for index in chosen])

    def validation_player(self, policy: Policy) -> Player:
        val = self.config.val
        return partial(self._play, partial(self._sampler, policy, val.greedy, val.top_p))

    def scripted_player(self, backend: str) -> Player:
        return self.demonstrate if backend == "solver" else self._at_random

    def player_of(self, agent: driver.Agent) -> Player:
        """Returns a player whose replies come from `agent`, such as a model behind an API."""
        return partial(self._play, lambda _: agent)

    def demonstrate(self, levels: Sequence[Task], seeds: Seeds) -> Batch:
        return self.player_of(partial(scripted.expert, self.dialogue, self.pool))(levels, seeds)

    def check_demonstrations(self) -> None:
        for source in self.tasks.train:
            if isinstance(source.env, GameConfig):
                for pieces in longest_demonstrations(self.config, build(source.env)):
                    encode_reply(self.dialogue, pieces)
            [(task, _)] = probing.probe(self.pool, [source])
            self.pool.reset([task])
            reply = self.pool.ask_expert([0])[0]
            if isinstance(reply, Failure):
                raise InputError(
                    f"{task.source} can give no cold start, since {reply.cause}; give it a method "
                    "expert_reply, or set cold_start.data, or cold_start.steps=0"
                )
            scripted.demonstrated(self.dialogue, reply)
        self.pool.finish()

    def check_training_levels(self) -> None:
        """Does nothing, since `prepare` has started each environment."""

    def close(self) -> None:
        self.pool.close()

    @property
    def _wave(self) -> int:
        """How many episodes are open at once."""
        return min(self.config.train.batch_size, self.max_open)

    def _at_random(self, tasks: Sequence[Task], seeds: Seeds) -> Batch:
        """Plays at random. Our games draw their own moves, as they do on the device."""

        def agent(seeds: Seeds) -> driver.Agent:
            return partial(scripted.random_agent, self.dialogue, self.pool, seeds)

        return self._play(agent, [with_game_options(t, expert="random") for t in tasks], seeds)

    def _sampler(self, policy: Policy, greedy: bool, top_p: float, seeds: Seeds) -> driver.Agent:
        shards = batch_shards(self.model.mesh)
        padded = np.resize(seeds, (math.ceil(self._wave / shards) * shards, 2))
        return partial(Sampler, policy, self.dialogue, self.model.mesh, padded, greedy, top_p)

    def _play(
        self, agent_for: Callable[[Seeds], driver.Agent], tasks: Sequence[Task], seeds: Seeds
    ) -> Batch:
        histories, seconds = list[HostHistory](), 0.0
        # So that episodes of our games on one level slip each in its own way, as on the device.
        pairs = zip(tasks, seeds, strict=True)
        tasks = [with_game_options(task, episode_seed=as_seed(own)) for task, own in pairs]
        for first in range(0, len(tasks), self._wave):
            wave = slice(first, first + self._wave)
            own, waited = driver.play(self.dialogue, self.pool, agent_for(seeds[wave]), tasks[wave])
            histories, seconds = histories + own, seconds + waited
        _check_failures(histories, self.config.host.max_failure_rate)
        return replace(self._recorded(histories), seconds={"environments": seconds})

    def _recorded(self, histories: Sequence[HostHistory]) -> Batch:
        games = (env for env in self.config.envs if isinstance(env, GameConfig))
        max_actions = max((game.max_actions_per_step for game in games), default=1)
        return record(self.dialogue, histories, max_actions, self.trial_rewards)


def _check_failures(histories: Sequence[HostHistory], max_rate: float) -> None:
    """Raises if too many environments failed. After `TooFewEpisodes`, other levels may serve."""
    left_out = sum(each.stop is Stop.ENVIRONMENT_ERROR for each in histories) / len(histories)
    failed = sum(bool(each.failure) for each in histories) / len(histories)
    warning = str(failure_warning(histories))
    if left_out == 1:
        raise TooFewEpisodes(warning, histories)
    if failed > max_rate:
        kind = TooFewEpisodes if left_out == failed else EnvironmentsFailed
        raise kind(f"{warning}, too many for host.max_failure_rate={max_rate}", histories)
