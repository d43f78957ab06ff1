"""VAGEN's `envs:` lists: which environments a run plays, and on which seeds."""

import json
import random
from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from vagen_jax.envs_host.adapters.base import GymnaxKeys
from vagen_jax.envs_host.settings import HostEnvConfig, NamedEnv
from vagen_jax.envs_jax import ENVIRONMENTS, config_class
from vagen_jax.envs_jax.outside.settings import GymnaxConfig
from vagen_jax.envs_jax.settings import GameConfig
from vagen_jax.errors import InputError
from vagen_jax.inputs.settings import Settings

MAX_ROWS = 2**20
LARGEST_DRAWN_SEED = 2**31 - 1

EnvConfig = GameConfig | HostEnvConfig


def as_game(env: EnvConfig) -> EnvConfig:
    """Returns a gymnax environment's config as a game's. Any other stays as it is."""
    if isinstance(env, GameConfig) or env.name != "gymnax" or env.tools:
        return env
    keys = GymnaxKeys.parse(env.own_config, prefix="env.config.")
    if keys.render:
        raise InputError("env.config.render is for Gymnasium; give the environment a method draw")
    values = keys.model_dump(exclude_unset=True, exclude={"render", "decimals"})
    values |= {"kwargs": json.dumps(keys.kwargs), "params": json.dumps(keys.params)}
    values |= {"answers": env.answers, "prompt_format": env.prompt_format or "no_think"}
    return GymnaxConfig.parse(values, prefix="env.config.")


class EnvEntry(NamedEnv):
    """One entry of an `envs:` list: an environment, and the seeds of its `n_envs` tasks."""

    n_envs: int = Field(ge=1, le=MAX_ROWS)
    data_source: str | None = Field(default=None, min_length=1)
    seed: tuple[int, ...] = Field(default=(0,), min_length=1, max_length=3)
    seed_list: tuple[int, ...] | None = None
    split: str | None = None  # Of VAGEN's evaluation files. It only salts the seeds.
    max_turns: int = Field(default=1, ge=1, le=256)
    response_length_per_turn: int | None = Field(default=None, ge=1, le=32_768)
    max_env_response_per_turn: int | None = Field(default=None, ge=1)

    def seeds(self, salt: str) -> list[int]:
        """Returns the seed of each of this entry's tasks, the same for the same `salt`.

        `seed` is `[low, high]`, `[low, high, most uses of each]`, or one number that only salts.
        """
        if self.seed_list is not None:
            return list(self.seed_list[: self.n_envs])
        generator = random.Random(f"{salt} {self.name} {self.seed} {self.split}")
        low, high, *uses = self.seed if len(self.seed) > 1 else (0, LARGEST_DRAWN_SEED)
        if not uses:
            return [generator.randint(low, high) for _ in range(self.n_envs)]
        drawn = generator.sample(range((high - low + 1) * uses[0]), self.n_envs)
        return [low + each // uses[0] for each in drawn]

    def env_config(self, usual: EnvConfig) -> EnvConfig:
        """Returns this entry's environment config, over the run's `env` if it has that name."""
        is_usual = self.name == usual.name
        if self.name in ENVIRONMENTS:
            keys = usual.model_dump() if is_usual else {}
            keys |= self.config | {"name": self.name}
            return config_class(self.name).parse(keys, prefix="config.")
        if is_usual and isinstance(usual, HostEnvConfig):
            return usual.model_copy(update={"config": usual.config | self.config})
        return HostEnvConfig(name=self.name, config=self.config)

    @field_validator("seed", mode="before")
    @classmethod
    def _accept_bare_number(cls, seed: Any) -> Any:
        return (seed,) if isinstance(seed, int) else seed

    @model_validator(mode="after")
    def _check_seeds(self) -> Self:
        if not all(0 <= seed < 2**32 for seed in (*self.seed, *(self.seed_list or ()))):
            raise ValueError(f"a seed should be from 0 to {2**32 - 1}")
        if self.seed_list is not None:
            if len(self.seed_list) < self.n_envs:
                raise ValueError(f"seed_list has fewer than n_envs={self.n_envs} seeds")
        elif len(self.seed) > 1:
            low, high, *uses = self.seed
            if low > high:
                raise ValueError(f"seed should be [low, high], got {list(self.seed)}")
            if uses and (high - low + 1) * min(uses[0], MAX_ROWS) < self.n_envs:
                raise ValueError(
                    f"seed={list(self.seed)} uses each value at most {uses[0]} times, which "
                    f"gives fewer than n_envs={self.n_envs}"
                )
            if uses and uses[0] > MAX_ROWS:
                raise ValueError(f"a seed may be used at most {MAX_ROWS} times")
        return self


class DataConfig(Settings):
    """The lists of environments to train and to validate on.

    A user names files here. The config keeps their entries, so that it alone reruns the run.
    """

    train: tuple[EnvEntry, ...] = ()
    """A VAGEN `envs:` file of what to train on."""
    val: tuple[EnvEntry, ...] = ()
    """A VAGEN `envs:` file of what to validate on."""

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if max(sum(entry.n_envs for entry in own) for own in (self.train, self.val)) > MAX_ROWS:
            raise InputError(f"data: the entries' n_envs add up to more than {MAX_ROWS}")
        return self
