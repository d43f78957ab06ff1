"""`GridGame`, the base class of Sokoban and FrozenLake."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Int, PRNGKeyArray, UInt8, UInt32

from vagen_jax.envs_jax.drawing import sprites
from vagen_jax.envs_jax.game import (
    Actions,
    ExampleTurn,
    FullPromptText,
    Game,
    GameParams,
    ShortPromptText,
    State,
    gymnax_spaces,
)
from vagen_jax.envs_jax.levels.symmetries import Symmetry
from vagen_jax.envs_jax.settings import MAX_SIDE
from vagen_jax.envs_jax.template import Filled, Grid
from vagen_jax.errors import InputError

OFFSETS = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1)}
TOO_LARGE = f"the board is larger than the limit of {MAX_SIDE}x{MAX_SIDE}"


class ExampleBoard(NamedTuple):
    """The turn that the full prompt shows as an example. The board may have any size."""

    board: str
    moves: tuple[str, ...]
    thought: str


class GridGame(Game):
    """A game of tiles seen from above, in which the player moves up, down, left and right.

    It provides frames, text mode, prompts and exploration, and the exact judge can read its
    descriptions. A subclass sets the attributes below, with `config_type`, `action_names` and
    `legend`. It writes `tiles`, `try_level`, `move`, `is_won`, `solve`, `objects`, `from_text`
    and `to_text`. `FrozenLake` is a whole example in one file.

    The state has `player`, a cell number that counts row by row. Solutions are shortest, and
    `objects` gives (row, column) offsets from the player, as `offsets_from` computes them. The
    judge finds the player and the objects in `legend` by the word "you" and the kinds' names.
    """

    shape: tuple[int, int]
    """The rows and columns of a level."""
    max_objects: dict[str, int]
    """How many objects of each kind a level can hold."""
    object_weights: ClassVar[Mapping[str, float]]
    """The two kinds of object that a description places, with each kind's share of its score."""
    tile_sprites: ClassVar[Sequence[sprites.Layers]]
    """How each tile looks, in the order of `legend`."""
    goal_text: str
    """The rules in brief, for the short prompt."""
    rules_text: str
    """The rules, for the full prompt."""
    picture_text: ClassVar[str]
    """How each thing looks in a frame, for the full prompt."""
    example: ClassVar[ExampleBoard]
    rare_levels_advice: ClassVar[str] = "widen the range or change the board's settings"

    def __init__(self, config: Any, split: str) -> None:
        super().__init__(config, split)
        if len(self.object_weights) != 2:
            raise TypeError(f"{type(self).__name__}.object_weights must name two kinds of object")

    @abstractmethod
    def tiles(self, state: State) -> Int[Array, "rows columns"]:
        """Returns each cell's tile number, which indexes `legend` and `tile_sprites`."""

    @property
    def wording(self) -> ShortPromptText:
        first, second = self.object_weights
        return ShortPromptText(
            self.goal_text,
            self.action_names,
            f'Place each object from you, as in "{first} above left, {second} same row right".',
            "Give each cell as [row, column] from [0, 0] at the top left, as in "
            f'{{"player": [2, 1], "{first}": [[1, 0]], "{second}": [[2, 2]]}}.',
        )

    @property
    def guide(self) -> FullPromptText:
        return FullPromptText(
            self.rules_text,
            f"Each turn you get a picture of the board, seen from above. {self.picture_text}",
            "The moves are up, down, left and right, and each goes one cell.",
            f"For each {' and each '.join(self.object_weights)}, say where it is from you: above, "
            "below or same row, then left, right or same column.",
            "Give the cells as JSON, each as [row, column] from [0, 0] at the top left.",
        )

    def example_turn(self, max_moves: int) -> ExampleTurn:
        before = self.from_text(self.example.board)
        actions = np.array(list(map(self.action_names.index, self.example.moves[:max_moves])))
        if self.config.render_mode == "text":
            situation = f"Suppose that the board is:\n{self.render_text(before)}"
        else:
            places = (
                f"a {kind} {_in_words(*offset)}"
                for kind, offsets in self.objects(before).items()
                for offset in offsets
            )
            situation = f"Suppose that the picture shows, from you, {', and '.join(places)}."
        after = self.state_after(before, actions)
        return ExampleTurn(situation, self.example.thought, before, actions, after)

    def too_few_levels(self, split: str, evidence: str) -> str:
        rows, columns = self.shape
        return (
            f"too few {rows}x{columns} {self.name} levels in the {split} split meet "
            f"min_solution_steps={list(self.config.solution_range)} ({evidence}); "
            f"{self.rare_levels_advice}"
        )

    def has_changed(self, before: State, after: State) -> Bool[Array, ""]:
        return after.player != before.player

    def fingerprint(self, state: State) -> UInt32[Array, "2"]:
        """Returns a Zobrist hash: the sum of one random 64-bit number for each cell and tile."""
        tiles = jnp.ravel(self.tiles(state))
        shape = len(tiles), len(self.legend), 2
        table = np.random.default_rng(0).integers(2**32, size=shape, dtype=np.uint32)
        return jnp.asarray(table)[jnp.arange(len(tiles)), tiles].sum(axis=0, dtype=jnp.uint32)

    def wander(self, state: State, key: PRNGKeyArray) -> Actions:
        """Returns random moves that avoid losing, bumping and turning back, in that order."""

        def step(
            carry: tuple[State, Array], key: PRNGKeyArray
        ) -> tuple[tuple[State, Array], Array]:
            state, came_from = carry
            move_key, choice_key = jax.random.split(key)
            options, _ = jax.vmap(self.move, (None, None, 0))(
                move_key, state, jnp.arange(self.num_actions)
            )
            safe = jax.vmap(self.is_won)(options) | ~jax.vmap(self.is_terminated)(options)
            rank = 4 * safe + 2 * (options.player != state.player) + (options.player != came_from)
            action = (rank + jax.random.uniform(choice_key, rank.shape)).argmax()
            return (jax.tree.map(lambda leaf: leaf[action], options), state.player), action

        keys = jax.random.split(key, self.config.max_actions_per_step)
        return jax.lax.scan(step, (state, jnp.int32(-1)), keys)[1]

    def random_symmetry(self, key: PRNGKeyArray) -> Symmetry:
        """Picks a rotation or reflection of the board, for a subclass's `mirrored`."""
        return Symmetry.random(self.shape, [OFFSETS[name] for name in self.action_names], key)

    def get_obs(self, state: State, params: Any = None, key: Any = None) -> Array:
        """Returns the frame, or in text mode the tile numbers, which index `legend`."""
        return self.draw(state) if self.config.render_mode == "vision" else self.tiles(state)

    def draw(self, state: State) -> UInt8[Array, "height width 3"]:
        return sprites.lay_out(self._sprite_sheet, self.tiles(state))

    def statement(self, state: State) -> Filled:
        tiles = self.tiles(state)
        return Filled((Grid((tiles.shape[0], tiles.shape[1]), tuple(self.legend)),), [tiles])

    @property
    def frame_shape(self) -> tuple[int, int]:
        rows, columns = self.shape
        return rows * self.cell_pixels, columns * self.cell_pixels

    @property
    def cell_pixels(self) -> int:
        """The side of a cell in a frame."""
        return self.config.cell_pixels

    def observation_space(self, params: GameParams | None = None) -> Any:
        if self.config.render_mode == "vision":
            return super().observation_space(params)
        return gymnax_spaces().Box(0, len(self.legend) - 1, self.shape, jnp.int32)

    @cached_property
    def _sprite_sheet(self) -> UInt8[np.ndarray, "tile pixels pixels 3"]:
        return sprites.paint(self.tile_sprites, self.cell_pixels)


def read_rows(board: str | Sequence[str], alphabet: str) -> list[str]:
    """Returns the rows without a BOM, line ends, trailing blanks or blank lines around them.

    Raises `InputError` if the board is empty or too large, or has a symbol outside `alphabet`.
    """
    text = board if isinstance(board, str) else "\n".join(board)
    rows = [row.rstrip() for row in text.removeprefix("\ufeff").splitlines()]
    filled = [number for number, row in enumerate(rows) if row]
    if not filled:
        raise InputError("the board is empty")
    rows = rows[filled[0] : filled[-1] + 1]
    if max(len(rows), *map(len, rows)) > MAX_SIDE:
        raise InputError(TOO_LARGE)
    for number, row in enumerate(rows, start=1):
        for symbol in row:
            if symbol not in alphabet:
                raise InputError(
                    f"row {number} of the board holds {symbol!r}; use only {alphabet!r}"
                )
    return rows


def offsets_from(player: ArrayLike, cells: ArrayLike, columns: int) -> list[tuple[int, ...]]:
    """Returns each cell's (row, column) offset from the player's cell. Runs on the host."""
    row, column = divmod(np.asarray(player).item(), columns)
    return [(cell // columns - row, cell % columns - column) for cell in np.ravel(cells).tolist()]


def _in_words(rows: int, columns: int) -> str:
    """Writes an offset as in "2 cells down and 1 cell left"."""
    ways = (rows, "down" if rows > 0 else "up"), (columns, "right" if columns > 0 else "left")
    return " and ".join(f"{abs(n)} cell{'s' * (abs(n) > 1)} {way}" for n, way in ways if n)
