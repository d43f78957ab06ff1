"""A job whose environments run in Python, or on servers."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import jax
import numpy as np

from vagen_jax.collectors.collector import (
    Job,
    Played,
    Player,
    Seeds,
    ValidationLevels,
    longest_demonstrations,
)
from vagen_jax.collectors.probing import (
    dialogue_for,
    frame_shape_for,
    probe,
    trial_rewards,
    with_split_size,
)
from vagen_jax.collectors.resolution import with_default_resolution
from vagen_jax.collectors.tasks import Curriculum, with_game_options
from vagen_jax.config.schema import Config
from vagen_jax.envs_host.workers.pool import Pool
from vagen_jax.envs_jax import build
from vagen_jax.envs_jax.settings import GameConfig
from vagen_jax.errors import EnvironmentsFailed, InputError, TooFewEpisodes, listed
from vagen_jax.models.loading.source import open_model
from vagen_jax.models.loading.spec import ModelSpec
from vagen_jax.models.parallel.axes import batch_shards
from vagen_jax.models.policy import Policy
from vagen_jax.rollout.device.checks import check_finite
from vagen_jax.rollout.host import driver
from vagen_jax.rollout.host.dialogue import HostDialogue
from vagen_jax.rollout.host.episode import Episode
from vagen_jax.rollout.host.expert import demonstrated, expert, guesser
from vagen_jax.rollout.host.protocol import Failure, Task
from vagen_jax.rollout.host.record import record
from vagen_jax.rollout.host.sampler import Sampler
from vagen_jax.rollout.host.transitions import HostTransitions
from vagen_jax.rollout.replies.writing import encode_reply
from vagen_jax.rollout.sampling.keys import as_seed
from vagen_jax.rollout.trajectory import Stop
from vagen_jax.runtime.progress import say

_LONGEST_NOTE = 500


@dataclass(frozen=True)
class HostJob(Job):
    dialogue: HostDialogue
    curriculum: Curriculum
    pool: Pool

    @classmethod
    def prepare(cls, config: Config, model: ModelSpec | None = None) -> Self:
        """Starts each environment once, to see what it shows."""
        if jax.process_count() > 1:
            raise InputError("the host driver runs on one host; its environments may be remote")
        curriculum, pool = Curriculum(config), Pool(config.host)
        try:
            openings = probe(pool, [*curriculum.train, *curriculum.val])
            notes = (each.info.get("about") for _, each in openings)
            for about in dict.fromkeys(note for note in notes if isinstance(note, str)):
                say(f"note: {about[:_LONGEST_NOTE]}")
            curriculum.val = [with_split_size(pool, curriculum, each) for each in curriculum.val]
            frame_shape = frame_shape_for(config, openings)
            model = model or with_default_resolution(open_model(config.model), config, frame_shape)
            dialogue = dialogue_for(config, model, openings)
            dialogue.trial_rewards = trial_rewards(pool, openings)
            return cls.around(config, model, dialogue, jax.devices(), curriculum, pool)
        except BaseException:
            pool.close()
            raise

    def training_levels(self, seeds: Seeds) -> list[Task]:
        return self.curriculum.training_tasks(seeds)

    def validation_levels(self) -> ValidationLevels:
        tasks = self.curriculum.validation_tasks()
        if len(tasks) < (asked := self.config.val.episodes):
            say(f"note: validation has {len(tasks)} different tasks, and not val.episodes={asked}")
        return ValidationLevels(tasks, len(tasks), None)

    def roll_out(self, policy: Policy, levels: Sequence[Task], seeds: Seeds) -> Played:
        transitions = self.passes.transitions
        assert isinstance(transitions, HostTransitions | None)
        return self._play(partial(self._sampler, policy, False, 1.0), levels, seeds, transitions)

    def validation_player(self, policy: Policy) -> Player:
        val = self.config.val
        return partial(self._play, partial(self._sampler, policy, val.greedy, val.top_p))

    def scripted_player(self, backend: str) -> Player:
        return self.demonstrate if backend == "solver" else self._at_random

    def player_of(self, speaker: driver.Speaker) -> Player:
        return partial(self._play, lambda _: speaker)

    def demonstrate(self, levels: Sequence[Task], seeds: Seeds) -> Played:
        return self._play(lambda _: partial(expert, self.dialogue, self.pool), levels, seeds)

    def check_demonstrations(self) -> None:
        for source in self.curriculum.train:
            if isinstance(source.env, GameConfig):
                for pieces in longest_demonstrations(self.config, build(source.env)):
                    encode_reply(self.dialogue, pieces)
            [(task, _)] = probe(self.pool, [source])
            self.pool.reset([task])
            reply = self.pool.ask_expert([0])[0]
            if isinstance(reply, Failure):
                raise InputError(
                    f"{task.source} can give no cold start, since {reply.cause}; give it a method "
                    "expert_reply, or set cold_start.data, or cold_start.steps=0"
                )
            demonstrated(self.dialogue, reply)
        self.pool.finish()

    def check_training_levels(self) -> None:
        """`prepare` has started each."""

    def new_transitions(self) -> HostTransitions:
        return HostTransitions(self.dialogue, self.config.envrl.history)

    def close(self) -> None:
        self.pool.close()

    @property
    def _wave(self) -> int:
        """Episodes that are open at once."""
        return min(self.config.train.batch_size, self.config.host.max_open)

    def _at_random(self, tasks: Sequence[Task], seeds: Seeds) -> Played:
        """Our games draw their own moves, as they do on the device."""

        def speaker(seeds: Seeds) -> driver.Speaker:
            return partial(guesser, self.dialogue, self.pool, seeds)

        return self._play(speaker, [with_game_options(t, expert="random") for t in tasks], seeds)

    def _sampler(self, policy: Policy, greedy: bool, top_p: float, seeds: Seeds) -> driver.Speaker:
        shards = batch_shards(self.mesh)
        padded = np.resize(seeds, (math.ceil(self._wave / shards) * shards, 2))
        return partial(Sampler, policy, self.dialogue, self.mesh, padded, greedy, top_p)

    def _play(
        self,
        speaker_for: Callable[[Seeds], driver.Speaker],
        tasks: Sequence[Task],
        seeds: Seeds,
        transitions: HostTransitions | None = None,
    ) -> Played:
        episodes, seconds = list[Episode](), 0.0
        # So that episodes of our games on one level slip each in its own way, as on the device.
        pairs = zip(tasks, seeds, strict=True)
        tasks = [with_game_options(task, episode_seed=as_seed(own)) for task, own in pairs]
        for first in range(0, len(tasks), self._wave):
            wave = slice(first, first + self._wave)
            own, waited = driver.play(
                self.dialogue, self.pool, speaker_for(seeds[wave]), tasks[wave]
            )
            episodes, seconds = episodes + own, seconds + waited
        _check_failures(episodes, self.config.host.max_failure_rate)
        trajectory = record(self.dialogue, episodes, transitions)
        check_finite(trajectory)
        return Played(trajectory, episodes, seconds)


def _check_failures(episodes: Sequence[Episode], most: float) -> None:
    left_out = sum(each.stop is Stop.ENVIRONMENT_ERROR for each in episodes) / len(episodes)
    failed = sum(bool(each.failure) for each in episodes) / len(episodes)
    if left_out == 1:
        raise TooFewEpisodes(str(failure_warning(episodes)), episodes)
    if failed > most:
        kind = TooFewEpisodes if left_out == failed else EnvironmentsFailed
        raise kind(
            f"{failure_warning(episodes)}, too many for host.max_failure_rate={most}", episodes
        )


def failure_warning(episodes: Sequence[Episode] | None) -> str | None:
    causes = Counter(
        f"{each.task.source}: {each.failure}" for each in episodes or () if each.failure
    )
    if not causes:
        return None
    commonest = listed(dict(causes.most_common(3)))
    return f"{causes.total()} of {len(episodes or ())} environments failed ({commonest})"
