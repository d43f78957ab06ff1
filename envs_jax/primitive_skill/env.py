"""PrimitiveSkill as a gymnax environment."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnax.environments import spaces
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from vagen_jax.envs_jax.drawing.raycast import Camera, Scene
from vagen_jax.envs_jax.game import (
    Action,
    Actions,
    ExampleTurn,
    GameParams,
    Guide,
    Solution,
    Wording,
)
from vagen_jax.envs_jax.primitive_skill import drawing, guide, levels, rules, solver, wording
from vagen_jax.envs_jax.primitive_skill.rules import TableState
from vagen_jax.envs_jax.primitive_skill.settings import PrimitiveSkillConfig
from vagen_jax.envs_jax.primitive_skill.tasks import TASKS
from vagen_jax.envs_jax.scene import SceneGame
from vagen_jax.envs_jax.template import Filled, Integer


class PrimitiveSkill(SceneGame):
    config_type = PrimitiveSkillConfig
    action_names = rules.SKILLS
    argument_counts = rules.ARGUMENT_COUNTS

    def __init__(self, config: PrimitiveSkillConfig, split: str) -> None:
        super().__init__(config, split)
        self.task = TASKS[config.env_id]
        self.table = self.task.table
        self.object_names = self.task.names + ("drawer",) * self.table.has_drawer
        # An apple in the drawer rides out of reach.
        (x, y, _), self.highest = self.table.low, self.table.high
        self.lowest = x, y - rules.DRAWER_OPENING * self.table.has_drawer, 0

    @property
    def wording(self) -> Wording:
        return wording.wording(self.task)

    @property
    def guide(self) -> Guide:
        return guide.guide(self.task)

    def example_turn(self, most_moves: int) -> ExampleTurn:
        return guide.example_turn(self, self.task, most_moves)

    @property
    def max_progress_reward(self) -> float:
        return self.config.stage_reward * self.task.stage_count

    @property
    def progress_reward_of_a_win(self) -> float:
        return self.max_progress_reward

    def try_level(
        self, key: PRNGKeyArray, validation: Bool[ArrayLike, ""]
    ) -> tuple[TableState, Bool[Array, ""]]:
        return levels.try_level(self.task, key, validation)

    def too_few_levels(self, split: str, evidence: str) -> str:
        return f"too few {self.config.env_id} levels are in the {split} split ({evidence})"

    def move(
        self, key: PRNGKeyArray, state: TableState, action: Action
    ) -> tuple[TableState, Float[Array, ""]]:
        after = rules.move(self.table, state, action)
        return after, self.config.stage_reward * (self.task.stage(after) - self.task.stage(state))

    def is_won(self, state: TableState) -> Bool[Array, ""]:
        return self.task.is_won(state)

    def view(self, state: TableState) -> tuple[Scene, Camera]:
        return drawing.view(self.task, state)

    def caption(self, state: TableState) -> Filled:
        """From left to right, which says nothing of which is which."""
        centres = self._centres(state, jnp)
        labels = ["Centres:", *["),"] * (len(centres) - 1)]
        listed = self._listed(labels, centres[rules.left_to_right(centres)])
        if not self.table.has_drawer:
            return listed
        opening = " The drawer is open by", Integer(rules.DRAWER_OPENING)
        return Filled((*listed.template, *opening), [*listed.values, state.opening])

    def statement(self, state: TableState) -> Filled:
        first, *others = self.object_names
        return self._listed([first, *(f"), {name}" for name in others)], self._centres(state, jnp))

    def objects(self, state: TableState) -> dict[str, list[tuple[int, ...]]]:
        """Each one's centre."""
        centres = self._centres(state, np).tolist()
        return {name: [tuple(at)] for name, at in zip(self.object_names, centres, strict=True)}

    def solve(self, state: TableState, max_moves: int) -> Solution:
        return solver.solve(self.task, state, max_moves)

    def wander(self, state: TableState, key: PRNGKeyArray) -> Actions:
        return solver.wander(self.task, state, key, self.config.max_actions_per_step)

    def random_actions(self, key: PRNGKeyArray, count: int) -> Actions:
        low, high = self._action_bounds
        drawn = jax.random.randint(key, (count, len(low)), low, high + 1)
        used = jnp.array(self.argument_counts)[drawn[:, :1]]
        return drawn * (jnp.arange(drawn.shape[1]) <= used)

    def action_space(self, params: GameParams | None = None) -> spaces.Box:
        """It holds 0 too, which stands for an argument that a skill does not take."""
        low, high = self._action_bounds
        return spaces.Box(np.minimum(low, 0), np.maximum(high, 0), low.shape, jnp.int32)

    def is_possible(self, state: TableState) -> bool:
        at, widest = state.positions, rules.DRAWER_OPENING * self.table.has_drawer
        is_listable = np.array_equal(at, np.clip(at, self.lowest, self.highest))
        return is_listable and -1 <= int(state.held) < len(at) and 0 <= int(state.opening) <= widest

    @property
    def _action_bounds(self) -> Int[np.ndarray, "2 word"]:
        return np.array([(0, *self.table.low * 2), (self.num_actions - 1, *self.table.high * 2)])

    def _centres(self, state: TableState, arrays: Any) -> Int[Array, "object 3"]:
        drawer = [arrays.array([rules.drawer_centre(state)])] if self.table.has_drawer else []
        return arrays.concatenate([state.positions, *drawer])

    def _listed(self, labels: Sequence[str], centres: Int[Array, "object 3"]) -> Filled:
        point = list(map(Integer, self.highest, self.lowest, (" (", ",", ",")))
        parts: list[Any] = [part for label in labels for part in (label, *point)]
        return Filled((*parts, ")"), list(centres.ravel()))
