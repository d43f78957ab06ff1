"""What every grid game offers, on top of the gymnax contract."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from gymnax.environments import environment, spaces
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, UInt8

from vagen_jax.envs_jax import sprites
from vagen_jax.envs_jax.settings import GridConfig
from vagen_jax.envs_jax.template import Grid, fill
from vagen_jax.errors import InputError

State = Any
"""A game's own frozen dataclass. All have `time`, and `player` as a row-major cell number."""

MAX_TRIES = 5000
OFFSETS = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1)}


@struct.dataclass
class GridParams(environment.EnvParams):
    validation: Bool[ArrayLike, ""] = False
    max_tries: Int[ArrayLike, ""] = MAX_TRIES


class Solution(NamedTuple):
    moves: Int[Array, " max_moves"]  # -1 after the last move
    length: Int[Array, ""]  # -1 if none was found


class GridEnv(environment.Environment, ABC):
    config_type: ClassVar[type[GridConfig]]
    action_names: ClassVar[tuple[str, ...]]
    goal_text: ClassVar[str]
    legend: ClassVar[Mapping[str, str]]
    """Text-mode symbol to meaning, in tile order."""
    tile_sprites: ClassVar[Sequence[sprites.Layers]]
    rare_levels_advice: ClassVar[str] = "widen the range or change the board's settings"
    object_weights: ClassVar[Mapping[str, float]]
    """The kinds of object that a description places, with each kind's share of its score."""

    def __init__(self, config: Any, split: str) -> None:
        self.config, self.split = config, split
        self.fixed_level: State | None = None

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]:
        """Rows and columns of this environment's levels."""

    @property
    @abstractmethod
    def most_objects(self) -> dict[str, int]:
        """How many objects of each kind a level can hold."""

    @abstractmethod
    def try_level(
        self, key: PRNGKeyArray, validation: Bool[ArrayLike, ""]
    ) -> tuple[State, Bool[Array, ""]]:
        """One attempt at a level of the split, and whether it meets the filter."""

    @abstractmethod
    def move(
        self, key: PRNGKeyArray, state: State, action: Int[ArrayLike, ""]
    ) -> tuple[State, Float[Array, ""]]:
        """The next state, with `time` unchanged, and any reward for progress."""

    @abstractmethod
    def is_won(self, state: State) -> Bool[Array, ""]: ...

    @abstractmethod
    def tiles(self, state: State) -> Int[Array, "rows columns"]: ...

    @abstractmethod
    def solve(self, state: State, max_moves: int) -> Solution:
        """A shortest solution of at most `max_moves` moves."""

    @abstractmethod
    def objects(self, state: State) -> dict[str, list[tuple[int, int]]]:
        """Each object's (row, column) offset from the player, by kind. Runs on the host."""

    @abstractmethod
    def from_text(self, board: str | Sequence[str]) -> State: ...

    @abstractmethod
    def to_text(self, state: State) -> str: ...

    def is_terminated(self, state: State, params: GridParams | None = None) -> Bool[Array, ""]:
        return self.is_won(state)

    def generate(self, key: PRNGKeyArray, params: GridParams) -> tuple[State, Bool[Array, ""]]:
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

    def reset_env(self, key: PRNGKeyArray, params: GridParams) -> tuple[Array, State]:
        state, _ = self.generate(key, params)
        return self.get_obs(state), state

    @partial(jax.jit, static_argnames="self")
    def step(
        self,
        key: PRNGKeyArray,
        state: State,
        action: Int[ArrayLike, ""],
        params: GridParams | None = None,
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
        self, key: PRNGKeyArray, state: State, action: Int[ArrayLike, ""], params: GridParams
    ) -> tuple[Array, State, Float[Array, ""], Bool[Array, ""], dict[str, Array]]:
        """One move with no auto-reset. A finished episode stays as it is and earns nothing."""
        playing = ~self.is_terminated(state)
        moved, progress = self.move(key, state, action)
        won = self.is_won(moved)
        reward = progress + won * self.config.success_reward - self.config.step_penalty
        moved = moved.replace(time=state.time + 1)
        after = jax.tree.map(lambda new, old: jnp.where(playing, new, old), moved, state)
        info = {"success": self.is_won(after), "effective": after.player != state.player}
        reward = jnp.where(playing, reward, 0.0).astype(jnp.float32)
        return self.get_obs(after), after, reward, self.is_terminated(after), info

    def get_obs(self, state: State, params: Any = None, key: Any = None) -> Array:
        """The frame; in text mode, the tile numbers, which index `legend`."""
        return self.draw(state) if self.config.render_mode == "vision" else self.tiles(state)

    def observe(self, key: PRNGKeyArray, state: State, action: Any, params: GridParams) -> Array:
        return self.get_obs(state)

    def draw(self, state: State) -> UInt8[Array, "height width 3"]:
        return sprites.lay_out(self._sprite_sheet, self.tiles(state))

    def render_text(self, state: State) -> str:
        """The board as a model reads it in text mode."""
        return self.write_tiles(self.tiles(state))

    def write_tiles(self, tiles: Int[Any, "rows columns"]) -> str:
        return fill([Grid((tiles.shape[0], tiles.shape[1]), tuple(self.legend))], [tiles])

    def params_for(self, split: str) -> GridParams:
        return GridParams(max_steps_in_episode=self.config.max_steps, validation=split == "val")

    @property
    def default_params(self) -> GridParams:
        return self.params_for(self.split)

    @property
    def name(self) -> str:
        return self.config.name

    @property
    def num_actions(self) -> int:
        return len(self.action_names)

    @property
    def frame_shape(self) -> tuple[int, int]:
        rows, columns = self.shape
        return rows * self.cell_pixels, columns * self.cell_pixels

    @property
    def cell_pixels(self) -> int:
        return self.config.cell_pixels

    @property
    def max_progress_reward(self) -> float:
        """The most that the rules pay an episode which does not win."""
        return 0.0

    def action_space(self, params: GridParams | None = None) -> spaces.Discrete:
        return spaces.Discrete(self.num_actions)

    def observation_space(self, params: GridParams | None = None) -> spaces.Box:
        if self.config.render_mode == "vision":
            return spaces.Box(0, 255, (*self.frame_shape, 3), jnp.uint8)
        return spaces.Box(0, len(self.legend) - 1, self.shape, jnp.int32)

    @cached_property
    def _sprite_sheet(self) -> UInt8[np.ndarray, "tile pixels pixels 3"]:
        return sprites.paint(self.tile_sprites, self.cell_pixels)


def offsets_from(player: ArrayLike, cells: ArrayLike, columns: int) -> list[tuple[int, int]]:
    row, column = divmod(np.asarray(player).item(), columns)
    return [(cell // columns - row, cell % columns - column) for cell in np.ravel(cells).tolist()]
