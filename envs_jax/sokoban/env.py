"""Sokoban: its prompts, its rules and its choice of levels."""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, UInt8

from vagen_jax.envs_jax.game import Action, Actions, Solution
from vagen_jax.envs_jax.grid import ExampleBoard, GridGame, offsets_from
from vagen_jax.envs_jax.levels.splits import is_validation, sample_layout, unless_validation
from vagen_jax.envs_jax.sokoban import collection, drawing, solver
from vagen_jax.envs_jax.sokoban.board import (
    ACTIONS,
    SokobanState,
    boxes_on_targets,
    cell_steps,
    read_board,
    write_board,
)
from vagen_jax.envs_jax.sokoban.drawing import BOX, FLOOR, PLAYER, TARGET, WALL
from vagen_jax.envs_jax.sokoban.rooms import sample_room
from vagen_jax.envs_jax.sokoban.settings import SokobanConfig
from vagen_jax.errors import InputError

EXAMPLE_MOVES = "right", "down", "left"
EXAMPLE_THOUGHT = "The box has to go left, so I walk round to its right side and push it."


class Sokoban(GridGame):
    """Sokoban, with gym-sokoban's rules. Levels are generated, read from a file, or one board."""

    config_type = SokobanConfig
    action_names = ACTIONS
    object_weights = {"box": 0.5, "target": 0.5}
    legend = {
        "#": "wall",
        "_": "floor",
        "O": "target",
        "X": "box",
        "√": "box on target",
        "P": "you",
        "S": "you on target",
    }
    tile_sprites = drawing.SPRITES
    goal_text = (
        "You play Sokoban. Push every box onto a target. You cannot pull a box or cross a wall."
    )
    rules_text = (
        "You are playing Sokoban. You win when every box stands on a target. Walking into a box "
        "pushes it one cell, unless a wall or another box is behind it. You cannot pull a box or "
        "walk through a wall."
    )
    picture_text = (
        "You are the small figure in blue. A box is a yellow crate, which turns green on a target. "
        "A target is a red ring around a red dot. Walls are grey bricks, and the floor is nearly "
        "black."
    )
    example = ExampleBoard("#####\n# @ #\n#.$ #\n#####", EXAMPLE_MOVES, EXAMPLE_THOUGHT)
    rare_levels_advice = "widen the range or the room, or with several boxes raise search_states"

    def __init__(self, config: SokobanConfig, split: str) -> None:
        super().__init__(config, split)
        self.shape, boxes = config.dim_room, config.num_boxes
        if config.board is not None:
            self.fixed_level = level = self.from_text(config.board)
            self._check_solvable(level)
            self.shape = level.walls.shape[0], level.walls.shape[1]
            boxes = len(level.boxes)
        if (path := config.levels) is not None:
            if config.levels_digest not in (None, collection.digest_of(path)):
                raise InputError(
                    f"{path} no longer holds the levels that this config was made with"
                )
            found = collection.read_collection(path, boxes)
            self._file_levels = found.levels
            self.shape = found.levels.walls.shape[1], found.levels.walls.shape[2]
            self.note = f"{path} {found.summary()}"
            self.shares_levels = not config.split_levels
        self.max_objects = {"box": boxes, "target": boxes}
        self.max_progress_reward = config.box_reward * (boxes - 1)

    def try_level(
        self, key: PRNGKeyArray, validation: Bool[ArrayLike, ""]
    ) -> tuple[SokobanState, Bool[Array, ""]]:
        """Carves a room, then picks a start among the positions from which it can be won."""
        config = self.config
        if config.levels is not None:
            return self._try_file_level(key, validation)
        layout_key, start_key = jax.random.split(key)
        layout, in_split = sample_layout(partial(sample_room, config), layout_key, validation)
        walls, is_target = layout == WALL, layout.ravel() == TARGET
        (targets,) = jnp.nonzero(is_target, size=config.num_boxes)

        low, high = config.solution_range
        reached = solver.search(walls, targets, high, config.search_states)
        eligible = reached.distance >= low
        placed = boxes_on_targets(reached.positions[:, 1:], targets)
        eligible &= placed == jnp.where(eligible, placed, config.num_boxes).min()
        # Many rooms hold only short levels. Favouring far starts makes up for them.
        weights = jnp.where(eligible, jnp.sqrt(reached.distance), 0.0)
        chosen = jax.random.choice(start_key, len(weights), p=weights)
        start = reached.positions[chosen]

        state = SokobanState(
            time=jnp.int32(0), walls=walls, targets=targets, boxes=start[1:], player=start[0]
        )
        return state, in_split & eligible[chosen] & (is_target.sum() == config.num_boxes)

    def _try_file_level(
        self, key: PRNGKeyArray, validation: Bool[ArrayLike, ""]
    ) -> tuple[SokobanState, Bool[Array, ""]]:
        """Picks one of the file's levels. Only a filter on its length calls for the solver."""
        chosen = jax.random.randint(key, (), 0, len(self._file_levels.walls))
        state = jax.tree.map(lambda leaf: jnp.asarray(leaf)[chosen], self._file_levels)
        fits = (is_validation(_layout(state)) == validation) | (not self.config.split_levels)
        if self.config.min_solution_steps is not None:
            low, high = self.config.solution_range
            fits &= self.solve(state, high).length >= low
        return state, fits

    def move(
        self, key: PRNGKeyArray, state: SokobanState, action: Action
    ) -> tuple[SokobanState, Float[Array, ""]]:
        walls = jnp.ravel(state.walls)
        step = cell_steps(state.walls.shape[1])[action]
        ahead, beyond = state.player + step, state.player + 2 * step
        pushed = state.boxes == ahead
        box_is_stuck = pushed.any() & (walls[beyond] | (state.boxes == beyond).any())
        free = ~walls[ahead] & ~box_is_stuck
        after = state.replace(
            player=jnp.where(free, ahead, state.player),
            boxes=jnp.where(free & pushed, beyond, state.boxes),
        )
        before, now = (boxes_on_targets(s.boxes, s.targets) for s in (state, after))
        return after, self.config.box_reward * (now - before)

    def is_won(self, state: SokobanState) -> Bool[Array, ""]:
        return boxes_on_targets(state.boxes, state.targets) == len(state.boxes)

    def mirrored(
        self, state: SokobanState, actions: Actions, key: PRNGKeyArray
    ) -> tuple[SokobanState, Actions]:
        symmetry = self.random_symmetry(key)
        image = state.replace(
            walls=symmetry.of_grid(state.walls),
            targets=jnp.sort(symmetry.of_cells(state.targets)),
            boxes=symmetry.of_cells(state.boxes),
            player=symmetry.of_cells(state.player),
        )
        mirrored = image, symmetry.of_moves(actions)
        return unless_validation(_layout(image), mirrored, (state, actions))

    def tiles(self, state: SokobanState) -> Int[Array, "rows columns"]:
        cells = jnp.arange(state.walls.size).reshape(state.walls.shape)
        on_target = (cells[..., None] == state.targets).any(-1)
        has_box = (cells[..., None] == state.boxes).any(-1)
        # Each tile's number is one less than that of the same tile on a target.
        plain = jnp.where(cells == state.player, PLAYER, jnp.where(has_box, BOX, FLOOR))
        return jnp.where(state.walls, WALL, plain + on_target)

    def layers(self, state: SokobanState) -> UInt8[Array, "rows columns 2"]:
        """Returns the board in Jumanji's layout and numbering, for a network with no vision."""
        wall, target, player, box = 1, 2, 3, 4
        on_target = (jnp.arange(state.walls.size)[:, None] == state.targets).any(-1)
        fixed = jnp.where(on_target, target, wall * jnp.ravel(state.walls)).astype(jnp.uint8)
        # The pieces are written one by one, since loops over an axis of two do not vectorise.
        empty = jnp.stack([jnp.zeros_like(fixed), fixed], axis=-1).ravel()
        places = empty.at[2 * jnp.append(state.boxes, state.player)]
        pieces = jnp.array([box] * len(state.boxes) + [player], jnp.uint8)
        board = places.set(pieces, mode="promise_in_bounds", wrap_negative_indices=False)
        return board.reshape(*state.walls.shape, 2)

    def solve(self, state: SokobanState, max_moves: int) -> Solution:
        return solver.solve(state, max_moves, self.config.search_states)

    def objects(self, state: SokobanState) -> dict[str, list[tuple[int, ...]]]:
        columns = state.walls.shape[1]
        return {
            "box": offsets_from(state.player, state.boxes, columns),
            "target": offsets_from(state.player, state.targets, columns),
        }

    def from_text(self, board: str | Sequence[str]) -> SokobanState:
        return read_board(board)

    def to_text(self, state: SokobanState) -> str:
        return write_board(state)

    def _check_solvable(self, state: SokobanState) -> None:
        if self.is_won(state):
            raise InputError("the board is already solved")
        limit, states = self.config.max_steps, self.config.search_states
        search = jax.jit(solver.search_for, static_argnums=(1, 2))(state, limit, states)
        if search.found >= 0:
            return
        if search.overflowed:
            raise InputError(
                f"no solution of the board was found among search_states={states} positions; "
                "raise search_states"
            )
        raise InputError(f"the board is unsolvable within max_steps={limit} moves")


def _layout(state: SokobanState) -> Int[Array, " cell"]:
    """Returns what decides a board's split: its walls and targets, as tile numbers."""
    return jnp.where(state.walls, WALL, FLOOR).ravel().at[state.targets].set(TARGET)
