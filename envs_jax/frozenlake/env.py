"""FrozenLake: its state, sprites, prompts, rules, levels and solver."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray
from scipy import ndimage

from vagen_jax.envs_jax.drawing.sprites import Layers, disc, figure, rectangle, square
from vagen_jax.envs_jax.frozenlake.settings import FrozenLakeConfig
from vagen_jax.envs_jax.game import Action, Actions, GameParams, GameState, Solution
from vagen_jax.envs_jax.grid import OFFSETS, ExampleBoard, GridGame, offsets_from, read_rows
from vagen_jax.envs_jax.levels.distances import UNREACHABLE, distances_to_goal
from vagen_jax.envs_jax.levels.splits import sample_layout, unless_validation
from vagen_jax.errors import InputError

ACTIONS = ("left", "down", "right", "up")  # Neighbours in this order are perpendicular.
ICE, HOLE, GOAL, PLAYER = range(4)  # Tile numbers. The player's adds to that of the ground.
_MAX_FRAME_PIXELS = 512

_ICE: Layers = [(square(1), (170, 205, 230)), (square(0.92), (214, 236, 250))]
_HOLE: Layers = [*_ICE, (disc(0, 0, 0.85), (90, 140, 190)), (disc(0, 0, 0.72), (12, 32, 72))]
_GOAL: Layers = [
    *_ICE,
    (square(0.8), (250, 205, 60)),
    (rectangle(-0.35, 0, 0.07, 0.65), (60, 45, 30)),
    (lambda xs, ys: (xs > -0.3) & (abs(ys + 0.28) < (0.65 - xs) * 0.4), (20, 150, 70)),
]
_PLAYER = figure((215, 40, 60))


class FrozenLakeState(GameState):
    """A lake and the player on it. Cells are numbered row by row."""

    holes: Bool[Array, "rows columns"]
    goal: Int[Array, ""]
    player: Int[Array, ""]


class FrozenLake(GridGame):
    """Gymnasium's FrozenLake, with a random map for each level: reach the goal, and avoid holes."""

    config_type = FrozenLakeConfig
    action_names = ACTIONS
    object_weights = {"target": 0.7, "hole": 0.3}
    legend = {
        "_": "ice",
        "O": "hole",
        "G": "target",
        "P": "you",
        "X": "you in a hole",
        "V": "you on target",
    }
    tile_sprites = (_ICE, _HOLE, _GOAL, [*_ICE, *_PLAYER], [*_HOLE, *_PLAYER], [*_GOAL, *_PLAYER])
    goal_text = (
        "You play FrozenLake. Walk over the ice to the target. Falling into a hole ends the game."
    )
    rules_text = (
        "You are playing FrozenLake. You win by walking over the ice to the target, and you lose "
        "if you step into a hole. A move off the edge of the lake leaves you where you are."
    )
    picture_text = (
        "You are the small figure in red. The target is a green flag on a yellow square. A hole is "
        "a dark blue circle, and safe ice is pale blue."
    )
    example = ExampleBoard(
        board="FFG\nSHF",
        moves=("up", "right"),
        thought="The hole is next to me on the right, so I go up first and pass above it.",
    )

    def __init__(self, config: FrozenLakeConfig, split: str) -> None:
        super().__init__(config, split)
        self.shape = config.size, config.size
        self.max_objects = {"target": 1, "hole": config.size**2 - 2}
        if config.desc is not None:
            self.fixed_level = level = self.from_text(config.desc)
            self.shape = level.holes.shape[0], level.holes.shape[1]
            self.max_objects["hole"] = int(level.holes.sum())
            regions = ndimage.label(~level.holes)[0].ravel()
            if regions[level.player] != regions[level.goal]:
                raise InputError("the map is unsolvable: holes cut every path from S to G")
        if config.slip_prob or config.is_slippery:
            self.rules_text += (
                " The ice is slippery, so a move may take you in another direction than you chose."
            )

    @property
    def cell_pixels(self) -> int:
        return min(self.config.cell_pixels, _MAX_FRAME_PIXELS // max(self.shape))

    def try_level(
        self, key: PRNGKeyArray, validation: Bool[ArrayLike, ""]
    ) -> tuple[FrozenLakeState, Bool[Array, ""]]:
        """Scatters holes and a goal, then picks a start from which the goal can be reached."""
        layout_key, start_key = jax.random.split(key)
        layout, in_split = sample_layout(self._sample_lake, layout_key, validation)
        holes, goal = layout == HOLE, (layout == GOAL).argmax()
        distance = _distances(holes, goal)
        low, high = self.config.solution_range
        eligible = (low <= distance) & (distance <= min(high, UNREACHABLE - 1))
        player = jax.random.choice(start_key, len(eligible), p=eligible.astype(jnp.float32))
        state = FrozenLakeState(time=jnp.int32(0), holes=holes, goal=goal, player=player)
        return state, in_split & eligible[player]

    def _sample_lake(self, key: PRNGKeyArray) -> Int[Array, "rows columns"]:
        ice_key, goal_key = jax.random.split(key)
        cells = self.config.size**2
        layout = jnp.where(jax.random.bernoulli(ice_key, self.config.p, (cells,)), ICE, HOLE)
        return layout.at[jax.random.randint(goal_key, (), 0, cells)].set(GOAL).reshape(self.shape)

    def move(
        self, key: PRNGKeyArray, state: FrozenLakeState, action: Action
    ) -> tuple[FrozenLakeState, Float[Array, ""]]:
        """Moves one cell. `slip_prob` may turn the move sideways, and then `is_slippery` may."""
        if self.config.slip_prob or self.config.is_slippery:
            chance, side, ice = jax.random.uniform(key, (3,))
            turn = jnp.where(chance < self.config.slip_prob, jnp.where(side < 0.5, -1, 1), 0)
            if self.config.is_slippery:
                turn += (ice * 3).astype(int) - 1
            action = (action + turn) % len(ACTIONS)
        return self.move_as_intended(state, action), jnp.float32(0)

    def move_as_intended(self, state: FrozenLakeState, action: Action) -> FrozenLakeState:
        return state.replace(player=_neighbour(state.holes.shape, state.player, action))

    def is_won(self, state: FrozenLakeState) -> Bool[Array, ""]:
        return jnp.equal(state.player, state.goal)

    def is_terminated(
        self, state: FrozenLakeState, params: GameParams | None = None
    ) -> Bool[Array, ""]:
        return self.is_won(state) | jnp.ravel(state.holes)[state.player]

    def solve(self, state: FrozenLakeState, max_moves: int) -> Solution:
        """Returns a shortest path to the goal, as if the ice did not slip."""
        distance = _distances(state.holes, state.goal)
        solvable = distance[state.player] <= max_moves

        def descend(cell: Array, _: None) -> tuple[Array, Array]:
            options = _neighbour(state.holes.shape, cell, jnp.arange(len(ACTIONS)))
            best = distance[options].argmin()
            going = solvable & (distance[cell] > 0)
            return jnp.where(going, options[best], cell), jnp.where(going, best, -1)

        _, moves = jax.lax.scan(descend, jnp.asarray(state.player), length=max_moves)
        return Solution(moves, jnp.where(solvable, distance[state.player], -1))

    def mirrored(
        self, state: FrozenLakeState, actions: Actions, key: PRNGKeyArray
    ) -> tuple[FrozenLakeState, Actions]:
        symmetry = self.random_symmetry(key)
        image = state.replace(
            holes=symmetry.of_grid(state.holes),
            goal=symmetry.of_cells(state.goal),
            player=symmetry.of_cells(state.player),
        )
        mirrored = image, symmetry.of_moves(actions)
        return unless_validation(_layout(image), mirrored, (state, actions))

    def tiles(self, state: FrozenLakeState) -> Int[Array, "rows columns"]:
        cells = jnp.arange(state.holes.size).reshape(state.holes.shape)
        return _layout(state) + jnp.where(cells == state.player, PLAYER, 0)

    def objects(self, state: FrozenLakeState) -> dict[str, list[tuple[int, ...]]]:
        columns = state.holes.shape[1]
        return {
            "target": offsets_from(state.player, state.goal, columns),
            "hole": offsets_from(state.player, np.flatnonzero(state.holes), columns),
        }

    def from_text(self, board: str | Sequence[str]) -> FrozenLakeState:
        """Parses a map as Gymnasium writes it, with S on the player."""
        lines = board.splitlines() if isinstance(board, str) else board
        rows = read_rows([line.strip().upper() for line in lines], "SFHG")
        if len(set(map(len, rows))) > 1:
            raise InputError(f"the map's rows differ in length: {[len(row) for row in rows]}")
        grid = np.array([list(row) for row in rows])
        players, goals = (np.flatnonzero(grid == symbol).astype(np.int32) for symbol in "SG")
        if len(players) != 1 or len(goals) != 1:
            raise InputError(
                f"the map needs one S and one G; it has {len(players)} and {len(goals)}"
            )
        return FrozenLakeState(
            time=np.int32(0), holes=grid == "H", goal=goals[0], player=players[0]
        )

    def to_text(self, state: FrozenLakeState) -> str:
        holes = np.asarray(state.holes)
        cells = np.where(holes.ravel(), "H", "F")
        cells[int(state.goal)] = "G"
        cells[int(state.player)] = "S"
        return "\n".join("".join(row) for row in cells.reshape(holes.shape))


def _layout(state: FrozenLakeState) -> Int[Array, "rows columns"]:
    """Returns the lake without the player, as tile numbers. It decides the level's split."""
    cells = jnp.arange(state.holes.size).reshape(state.holes.shape)
    return jnp.where(cells == state.goal, GOAL, jnp.where(state.holes, HOLE, ICE))


def _neighbour(
    shape: tuple[int, ...], cell: Int[ArrayLike, "..."], action: Int[ArrayLike, "..."]
) -> Int[Array, "..."]:
    """Returns the cell that a move leads to. A move into the edge stays put."""
    rows, columns = shape
    offset = jnp.asarray([OFFSETS[name] for name in ACTIONS])[action]
    row, column = jnp.divmod(cell, columns)
    row = jnp.clip(row + offset[..., 0], 0, rows - 1)
    return row * columns + jnp.clip(column + offset[..., 1], 0, columns - 1)


def _distances(holes: Bool[Array, "rows columns"], goal: Int[Array, ""]) -> Int[Array, " cell"]:
    cells = jnp.arange(holes.size)
    neighbours = _neighbour(holes.shape, cells[:, None], jnp.arange(len(ACTIONS)))

    def best_neighbour(known: Array) -> Array:
        return jnp.where(jnp.ravel(holes), UNREACHABLE, known[neighbours].min(-1))

    return distances_to_goal(cells == goal, best_neighbour)
