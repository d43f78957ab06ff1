"""What every built-in game offers, on top of the gymnax contract."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from gymnax.environments import environment, spaces
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, UInt8, UInt32

from vagen_jax.envs_jax.settings import GameConfig
from vagen_jax.envs_jax.template import Filled
from vagen_jax.errors import InputError

State = Any
"""A game's own frozen dataclass, which has `time`."""
Action = Int[ArrayLike, "*word"]
"""An index into `action_names`, or in a game with arguments a vector: that, and then those."""
Actions = Int[Array, "action *word"]
"""Padded with -1."""

MAX_TRIES = 5000


@struct.dataclass
class GameParams(environment.EnvParams):
    validation: Bool[ArrayLike, ""] = False
    max_tries: Int[ArrayLike, ""] = MAX_TRIES


class Solution(NamedTuple):
    moves: Actions
    length: Int[Array, ""]  # -1 if none was found


class Wording(NamedTuple):
    """A game's part of the short system prompt."""

    goal: str
    moves: tuple[str, ...]
    describe_in_words: str
    describe_as_record: str


class Guide(NamedTuple):
    """A game's part of the full system prompt, in whole sentences."""

    rules: str
    picture: str  # What a frame shows, and how each thing in it looks.
    moves: str
    describe_in_words: str
    describe_as_record: str


class ExampleTurn(NamedTuple):
    """One well-played turn, from which the full system prompt writes its worked example."""

    situation: str  # Stands in for the frame, which a system prompt cannot hold.
    thought: str
    before: State
    actions: Int[np.ndarray, "action *word"]
    after: State


class Game(environment.Environment, ABC):
    config_type: ClassVar[type[GameConfig]]
    action_names: ClassVar[tuple[str, ...]]
    argument_counts: ClassVar[tuple[int, ...]] = ()
    """Of each action, if any takes arguments."""
    legend: ClassVar[Mapping[str, str]] = {}
    """Text-mode symbol to meaning, in tile order."""

    def __init__(self, config: Any, split: str) -> None:
        self.config, self.split = config, split
        self.fixed_level: State | None = None
        self.shares_levels = False  # Between the splits, though it has more than one.
        self.note: str | None = None  # What its user should know of its levels.

    @property
    @abstractmethod
    def wording(self) -> Wording: ...

    @property
    @abstractmethod
    def guide(self) -> Guide: ...

    @abstractmethod
    def example_turn(self, most_moves: int) -> ExampleTurn:
        """Plays up to so many moves from a fixed position, which is not drawn from any split."""

    @property
    @abstractmethod
    def frame_shape(self) -> tuple[int, int]: ...

    @abstractmethod
    def try_level(
        self, key: PRNGKeyArray, validation: Bool[ArrayLike, ""]
    ) -> tuple[State, Bool[Array, ""]]:
        """One attempt at a level of the split, and whether it meets the filter."""

    @abstractmethod
    def too_few_levels(self, split: str, evidence: str) -> str:
        """What to tell a user whose settings hardly any attempt meets."""

    @abstractmethod
    def move(
        self, key: PRNGKeyArray, state: State, action: Action
    ) -> tuple[State, Float[Array, ""]]:
        """The next state, with `time` unchanged, and any reward for progress."""

    @abstractmethod
    def is_won(self, state: State) -> Bool[Array, ""]: ...

    @abstractmethod
    def has_changed(self, before: State, after: State) -> Bool[Array, ""]:
        """Whether a move had an effect."""

    @abstractmethod
    def fingerprint(self, state: State) -> UInt32[Array, "2"]:
        """Equal for states that look alike."""

    @abstractmethod
    def draw(self, state: State) -> UInt8[Array, "height width 3"]: ...

    @abstractmethod
    def caption(self, state: State) -> Filled:
        """What a player reads each turn, beside any frame."""

    @abstractmethod
    def statement(self, state: State) -> Filled:
        """All that matters of a state, as text."""

    @abstractmethod
    def objects(self, state: State) -> dict[str, list[tuple[int, ...]]]:
        """Where the things are that a description should place, by kind. Runs on the host."""

    @abstractmethod
    def solve(self, state: State, max_moves: int) -> Solution:
        """A solution of at most `max_moves` moves."""

    @abstractmethod
    def wander(self, state: State, key: PRNGKeyArray) -> Actions:
        """A turn of sensible moves that have no regard for the goal."""

    @abstractmethod
    def from_text(self, board: str | Sequence[str]) -> State: ...

    @abstractmethod
    def to_text(self, state: State) -> str: ...

    def is_terminated(self, state: State, params: GameParams | None = None) -> Bool[Array, ""]:
        return self.is_won(state)

    def generate(self, key: PRNGKeyArray, params: GameParams) -> tuple[State, Bool[Array, ""]]:
        """A level, and whether it was found within `params.max_tries` attempts."""
        if self.fixed_level is not None:
            return jax.tree.map(jnp.asarray, self.fixed_level), jnp.asarray(True)

        def attempt(carry: tuple[State, Array, Array]) -> tuple[State, Array, Array]:
            tries = carry[2]
            return *self.try_level(jax.random.fold_in(key, tries), params.validation), tries + 1

        shapes = jax.eval_shape(self.try_level, key, params.validation)
        nothing = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes)
        state, found, _ = jax.lax.while_loop(
            lambda carry: ~carry[1] & (carry[2] < params.max_tries),
            attempt,
            (*nothing, jnp.int32(0)),
        )
        return state, found

    def reset_env(self, key: PRNGKeyArray, params: GameParams) -> tuple[Array, State]:
        state, _ = self.generate(key, params)
        return self.get_obs(state), state

    @partial(jax.jit, static_argnames="self")
    def step(
        self,
        key: PRNGKeyArray,
        state: State,
        action: Action,
        params: GameParams | None = None,
    ) -> tuple[Array, State, Float[Array, ""], Bool[Array, ""], Bool[Array, ""], dict[str, Array]]:
        """gymnax's step with auto-reset, but the search for a level runs only when one is due."""
        params = params or self.default_params
        move_key, level_key = jax.random.split(key)
        seen, state, reward, terminated, info = self.step_env(move_key, state, action, params)
        truncated = self.is_truncated(state, params)
        done = terminated | truncated
        fresh, _ = self.generate(level_key, params.replace(max_tries=done * params.max_tries))
        if jax.tree.map(jnp.shape, fresh) != jax.tree.map(jnp.shape, state):
            raise InputError(
                "this board's size or number of pieces differs from the environment's, so `step` "
                "cannot reset it; use `step_env`, or `make` an environment that matches"
            )
        state = jax.tree.map(lambda new, old: jnp.where(done, new, old), fresh, state)
        info |= {"terminated": terminated, "truncated": truncated, "final_observation": seen}
        return self.get_obs(state), state, reward, terminated, truncated, info

    def step_env(
        self, key: PRNGKeyArray, state: State, action: Action, params: GameParams
    ) -> tuple[Array, State, Float[Array, ""], Bool[Array, ""], dict[str, Array]]:
        """One move with no auto-reset. A finished episode stays as it is and earns nothing."""
        playing = ~self.is_terminated(state)
        moved, progress = self.move(key, state, action)
        won = self.is_won(moved)
        reward = progress + won * self.config.success_reward - self.config.step_penalty
        moved = moved.replace(time=state.time + 1)
        after = jax.tree.map(lambda new, old: jnp.where(playing, new, old), moved, state)
        info = {"success": self.is_won(after), "effective": self.has_changed(state, after)}
        reward = jnp.where(playing, reward, 0.0).astype(jnp.float32)
        return self.get_obs(after), after, reward, self.is_terminated(after), info

    def get_obs(self, state: State, params: Any = None, key: Any = None) -> Array:
        return self.draw(state)

    def observe(self, key: PRNGKeyArray, state: State, action: Any, params: GameParams) -> Array:
        return self.get_obs(state)

    def render_text(self, state: State) -> str:
        return self.statement(state).text()

    def random_actions(self, key: PRNGKeyArray, count: int) -> Actions:
        return jax.random.randint(key, (count,), 0, self.num_actions)

    def choices(self, actions: Int[Any, "..."]) -> Int[Any, "..."]:
        """Indices into `action_names`."""
        return actions[..., 0] if self.argument_counts else actions

    def write_actions(self, actions: Int[Any, "action *word"]) -> list[str]:
        """As a reply gives them, without the padding."""
        written = []
        for choice, *given in np.reshape(actions, (len(actions), -1)).tolist():
            if choice >= 0:
                arguments = given and given[: self.argument_counts[choice]]
                call = f"({','.join(map(str, arguments))})" if arguments else ""
                written.append(self.action_names[choice] + call)
        return written

    def params_for(self, split: str) -> GameParams:
        return GameParams(max_steps_in_episode=self.config.max_steps, validation=split == "val")

    @property
    def default_params(self) -> GameParams:
        return self.params_for(self.split)

    @property
    def name(self) -> str:
        return self.config.name

    @property
    def num_actions(self) -> int:
        return len(self.action_names)

    @cached_property
    def blank_state(self) -> State:
        """Zeros, in the shapes of a level."""
        level = jax.eval_shape(self.generate, jax.random.key(0), self.default_params)[0]
        return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), level)

    @property
    def max_progress_reward(self) -> float:
        """The most that the rules pay an episode which does not win."""
        return 0.0

    @property
    def progress_reward_of_a_win(self) -> float:
        """The least that the rules have paid a winning episode, besides `success_reward`."""
        return 0.0

    def action_space(self, params: GameParams | None = None) -> spaces.Space:
        return spaces.Discrete(self.num_actions)

    def observation_space(self, params: GameParams | None = None) -> spaces.Box:
        return spaces.Box(0, 255, (*self.frame_shape, 3), jnp.uint8)


@partial(jax.jit, static_argnums=0)
def look(env: Game, state: State) -> tuple[Filled, Filled, UInt8[Array, "height width 3"] | None]:
    """The caption, the statement and any frame, in one call for a caller on the host."""
    frame = env.draw(state) if env.config.render_mode == "vision" else None
    return env.caption(state), env.statement(state), frame
