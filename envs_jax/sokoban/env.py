"""Sokoban as a gymnax environment."""

from collections.abc import Sequence

import jax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, UInt8

from vagen_jax.envs_jax.game import ExampleTurn, Solution
from vagen_jax.envs_jax.grid import GridEnv, offsets_from
from vagen_jax.envs_jax.sokoban import collection, drawing, levels, rules, solver, wording, xsb
from vagen_jax.envs_jax.sokoban.rules import SokobanState
from vagen_jax.envs_jax.sokoban.settings import SokobanConfig
from vagen_jax.errors import InputError


class Sokoban(GridEnv):
    config_type = SokobanConfig
    action_names = rules.ACTIONS
    goal_text = wording.GOAL
    picture_text = wording.PICTURE
    legend = wording.LEGEND
    tile_sprites = drawing.SPRITES
    rare_levels_advice = "widen the range or the room, or with several boxes raise search_states"
    object_weights = {"box": 0.5, "target": 0.5}

    def __init__(self, config: SokobanConfig, split: str) -> None:
        super().__init__(config, split)
        if config.board is not None:
            self.fixed_level = self.from_text(config.board)
            self._check_solvable(self.fixed_level)
        self._listed: SokobanState | None = None
        if config.levels is not None:
            self._listed = self._read_levels(config.levels)
            self.shares_levels = not config.split_levels

    @property
    def shape(self) -> tuple[int, int]:
        if self._listed is not None:
            return self._listed.walls.shape[1], self._listed.walls.shape[2]
        return self.config.dim_room if self.fixed_level is None else self.fixed_level.walls.shape

    @property
    def most_objects(self) -> dict[str, int]:
        boxes = self.config.num_boxes if self.fixed_level is None else len(self.fixed_level.boxes)
        return {"box": boxes, "target": boxes}

    @property
    def max_progress_reward(self) -> float:
        return self.config.box_reward * (self.most_objects["box"] - 1)

    @property
    def rules_text(self) -> str:
        return wording.RULES

    def example_turn(self, most_moves: int) -> ExampleTurn:
        moves = wording.EXAMPLE_MOVES[:most_moves]
        return self.play_example(wording.EXAMPLE_BOARD, moves, wording.EXAMPLE_THOUGHT)

    def try_level(
        self, key: PRNGKeyArray, validation: Bool[ArrayLike, ""]
    ) -> tuple[SokobanState, Bool[Array, ""]]:
        if self._listed is not None:
            return levels.try_listed(self.config, self._listed, key, validation)
        return levels.try_level(self.config, key, validation)

    def move(
        self, key: PRNGKeyArray, state: SokobanState, action: Int[ArrayLike, ""]
    ) -> tuple[SokobanState, Float[Array, ""]]:
        after = rules.move(state, action)
        before, now = (rules.boxes_on_targets(s.boxes, s.targets) for s in (state, after))
        return after, self.config.box_reward * (now - before)

    def is_won(self, state: SokobanState) -> Bool[Array, ""]:
        return rules.boxes_on_targets(state.boxes, state.targets) == len(state.boxes)

    def tiles(self, state: SokobanState) -> Int[Array, "rows columns"]:
        return drawing.tiles(state)

    def layers(self, state: SokobanState) -> UInt8[Array, "rows columns 2"]:
        """The board for a network with no tower, in Jumanji's layout and numbering."""
        return drawing.layers(state)

    def solve(self, state: SokobanState, max_moves: int) -> Solution:
        return solver.solve(state, max_moves, self.config.search_states)

    def objects(self, state: SokobanState) -> dict[str, list[tuple[int, ...]]]:
        columns = state.walls.shape[1]
        return {
            "box": offsets_from(state.player, state.boxes, columns),
            "target": offsets_from(state.player, state.targets, columns),
        }

    def from_text(self, board: str | Sequence[str]) -> SokobanState:
        return xsb.read_board(board)

    def to_text(self, state: SokobanState) -> str:
        return xsb.write_board(state)

    def _read_levels(self, path: str) -> SokobanState:
        if self.config.levels_digest not in (None, collection.digest_of(path)):
            raise InputError(f"{path} no longer holds the levels that this config was made with")
        found = collection.read_collection(path, self.config.num_boxes)
        self.note = f"{path} {found.summary()}"
        return found.levels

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
