"""FrozenLake as a gymnax environment."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from vagen_jax.envs_jax.frozenlake import drawing, levels, maps, rules, solver, wording
from vagen_jax.envs_jax.frozenlake.rules import FrozenLakeState
from vagen_jax.envs_jax.frozenlake.settings import FrozenLakeConfig
from vagen_jax.envs_jax.game import ExampleTurn, GameParams, Solution
from vagen_jax.envs_jax.grid import GridEnv, offsets_from

_MAX_FRAME_PIXELS = 512


class FrozenLake(GridEnv):
    config_type = FrozenLakeConfig
    action_names = rules.ACTIONS
    goal_text = wording.GOAL
    picture_text = wording.PICTURE
    legend = wording.LEGEND
    tile_sprites = drawing.SPRITES
    object_weights = {"target": 0.7, "hole": 0.3}

    def __init__(self, config: FrozenLakeConfig, split: str) -> None:
        super().__init__(config, split)
        if config.desc is not None:
            self.fixed_level = self.from_text(config.desc)
            maps.check_solvable(self.fixed_level)

    @property
    def shape(self) -> tuple[int, int]:
        if self.fixed_level is None:
            return self.config.size, self.config.size
        return self.fixed_level.holes.shape

    @property
    def cell_pixels(self) -> int:
        return min(self.config.cell_pixels, _MAX_FRAME_PIXELS // max(self.shape))

    @property
    def most_objects(self) -> dict[str, int]:
        holes = (
            self.config.size**2 - 2 if self.fixed_level is None else self.fixed_level.holes.sum()
        )
        return {"target": 1, "hole": int(holes)}

    @property
    def rules_text(self) -> str:
        slips = bool(self.config.slip_prob or self.config.is_slippery)
        return wording.RULES + wording.SLIPPING * slips

    def example_turn(self, most_moves: int) -> ExampleTurn:
        moves = wording.EXAMPLE_MOVES[:most_moves]
        return self.play_example(wording.EXAMPLE_MAP, moves, wording.EXAMPLE_THOUGHT)

    def move_as_intended(
        self, state: FrozenLakeState, action: Int[ArrayLike, ""]
    ) -> FrozenLakeState:
        return state.replace(player=rules.neighbour(state.holes.shape, state.player, action))

    def try_level(
        self, key: PRNGKeyArray, validation: Bool[ArrayLike, ""]
    ) -> tuple[FrozenLakeState, Bool[Array, ""]]:
        return levels.try_level(self.config, key, validation)

    def move(
        self, key: PRNGKeyArray, state: FrozenLakeState, action: Int[ArrayLike, ""]
    ) -> tuple[FrozenLakeState, Float[Array, ""]]:
        if self.config.slip_prob or self.config.is_slippery:
            action = rules.slip(key, action, self.config.slip_prob, self.config.is_slippery)
        return self.move_as_intended(state, action), jnp.float32(0)

    def is_won(self, state: FrozenLakeState) -> Bool[Array, ""]:
        return jnp.equal(state.player, state.goal)

    def is_terminated(
        self, state: FrozenLakeState, params: GameParams | None = None
    ) -> Bool[Array, ""]:
        return self.is_won(state) | jnp.ravel(state.holes)[state.player]

    def tiles(self, state: FrozenLakeState) -> Int[Array, "rows columns"]:
        return drawing.tiles(state)

    def solve(self, state: FrozenLakeState, max_moves: int) -> Solution:
        return solver.solve(state, max_moves)

    def objects(self, state: FrozenLakeState) -> dict[str, list[tuple[int, ...]]]:
        columns = state.holes.shape[1]
        return {
            "target": offsets_from(state.player, state.goal, columns),
            "hole": offsets_from(state.player, np.flatnonzero(state.holes), columns),
        }

    def from_text(self, board: str | Sequence[str]) -> FrozenLakeState:
        return maps.read_map(board)

    def to_text(self, state: FrozenLakeState) -> str:
        return maps.write_map(state)
