"""`Collector`, which gives a run its levels and its batches of episodes under either driver."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int, UInt32

from vagen_jax.config.schema import Config
from vagen_jax.envs_jax.game import Game
from vagen_jax.errors import TooFewEpisodes
from vagen_jax.judge.games import facts_of
from vagen_jax.models.policy import Policy
from vagen_jax.rollout.dialogue import Dialogue
from vagen_jax.rollout.record.batch import Batch
from vagen_jax.rollout.replies.writing import longest_replies
from vagen_jax.rollout.sampling.keys import Phase, episode_seeds
from vagen_jax.runtime.placement import ShardedModel
from vagen_jax.runtime.progress import say

Levels = Any
"""Where some episodes start: stacked states, or under the host driver a list of tasks."""
Seeds = UInt32[np.ndarray, "episode 2"]
Player = Callable[[Levels, Seeds], Batch]
"""Plays levels, given their episode seeds."""

_SPARE_LEVELS = 32  # If so many more fail too, the environments are down.


class Places(NamedTuple):
    """How many levels a phase has drawn before each of some. A data set's epochs go by that."""

    phase: Phase
    numbers: Int[np.ndarray, " episode"]


class ValidationLevels(NamedTuple):
    """The levels that a run is validated on."""

    levels: Levels
    size: int
    solution_lengths: Int[np.ndarray, " level"] | None
    may_be_seen: bool = False  # Training shares their seeds or their split.


@dataclass(frozen=True)
class Collector(ABC):
    """Collects episodes in a config's environments. `open_collector` makes one.

    Only `rollout` and `validation_player` run the model, and both are given its weights.

    Example:
        with closing(open_collector(config)) as collector:
            player = partial(collector.rollout, collector.model.initial_policy(seed=0))
            batch = collector.collect(player, Phase.TRAINING, step=1, count=16)
    """

    config: Config
    model: ShardedModel
    dialogue: Dialogue

    def __post_init__(self) -> None:
        longest = self.dialogue.context_tokens
        self.model.config.decoder.check_length(longest, "lower rollout.max_context_tokens")

    def collect(
        self, player: Player, phase: Phase, step: int, count: int, group: int = 1, attempt: int = 0
    ) -> Batch:
        """Plays a step's training levels, each `group` times with seeds of its own.

        If they cannot be played, others take their place. Resuming would otherwise meet them again.
        Each further `attempt` has other levels too, and leaves a data set's epochs as they are.
        """

        def play(seeds: Seeds, places: Places | None = None) -> Batch:
            return player(self.training_levels(seeds[::group].repeat(group, axis=0), places), seeds)

        # Step 0 of RL only measures, so it uses up no level.
        drawn = max(step - (phase is Phase.TRAINING), 0) * (count // group)
        places = None if attempt else Places(phase, drawn + np.arange(count) // group)
        tries = 1 + math.ceil(_SPARE_LEVELS * group / count)
        every = episode_seeds(self.config.seed, phase, step, (attempt + 1) * tries * count)
        *first, last = np.split(every[-tries * count :], tries)
        for seeds in first:
            try:
                return play(seeds, places)
            except TooFewEpisodes as error:
                say(f"warning: {error}; other levels take their place")
                places = None
        return play(last)

    @abstractmethod
    def training_levels(self, seeds: Seeds, places: Places | None = None) -> Levels:
        """Returns a training level for each seed. Equal seeds give equal levels."""

    @abstractmethod
    def validation_levels(self) -> ValidationLevels:
        """Returns the validation levels, which are the same for every run and seed."""

    @abstractmethod
    def rollout(self, policy: Policy, levels: Levels, seeds: Seeds) -> Batch:
        """Samples a training batch."""

    @abstractmethod
    def gathered(self, batches: Sequence[Batch], chosen: Int[np.ndarray, " episode"]) -> Batch:
        """Returns a batch of some episodes, which are numbered through several unscored batches."""

    @abstractmethod
    def validation_player(self, policy: Policy) -> Player:
        """Returns a player of any number of levels, which samples as the `val` keys say."""

    @abstractmethod
    def scripted_player(self, backend: str) -> Player:
        """Returns the `solver`, or a `random` player."""

    @abstractmethod
    def demonstrate(self, levels: Levels, seeds: Seeds) -> Batch:
        """Plays the levels with the scripted expert, to make supervised data."""

    @abstractmethod
    def check_demonstrations(self) -> None:
        """Raises at start-up if `demonstrate` would fail."""

    @abstractmethod
    def check_training_levels(self) -> None:
        """Raises at start-up if the training levels cannot be generated."""

    @abstractmethod
    def close(self) -> None:
        """Ends any environments that are running."""


def longest_demonstrations(config: Config, env: Game) -> list[tuple[str, ...]]:
    """Returns replies that no reply of the scripted expert outgrows."""
    longest = facts_of(env).longest_description(config.cold_start.objects_per_kind)
    return longest_replies(env, longest)
