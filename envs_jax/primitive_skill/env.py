"""PrimitiveSkill: its prompts, its levels and its observations."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from vagen_jax.envs_jax.drawing.raycast import Camera, Scene
from vagen_jax.envs_jax.game import (
    Action,
    Actions,
    ExampleTurn,
    FullPromptText,
    GameParams,
    ShortPromptText,
    Solution,
    gymnax_spaces,
)
from vagen_jax.envs_jax.levels.sampling import Dice
from vagen_jax.envs_jax.levels.splits import sample_layout
from vagen_jax.envs_jax.primitive_skill import drawing, rules, solver
from vagen_jax.envs_jax.primitive_skill.rules import TableState
from vagen_jax.envs_jax.primitive_skill.settings import PrimitiveSkillConfig
from vagen_jax.envs_jax.primitive_skill.tasks import TASKS
from vagen_jax.envs_jax.scene import SceneGame
from vagen_jax.envs_jax.template import Filled, Integer

_EXAMPLE_CUBES = (-62, 74, 20), (-18, -45, 20), (115, 140, 20)
_EXAMPLE_APPLE = ((-128, 153, 35),)
_EXAMPLE_MOVES = 4  # Enough to win from those.


class PrimitiveSkill(SceneGame):
    """VAGEN's robot-arm tasks, without physics: pick, place and push, by coordinates."""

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
        self.max_progress_reward = config.stage_reward * self.task.stage_count
        self.min_progress_reward_of_win = self.max_progress_reward
        self._lowest_action = np.array([0, *self.table.low, *self.table.low])
        self._highest_action = np.array([self.num_actions - 1, *self.table.high, *self.table.high])

    @property
    def wording(self) -> ShortPromptText:
        table, name = self.table, self.task.names[0]
        spans = zip("xyz", table.low, table.high, strict=True)
        reach = ", ".join(f"{axis} {low} to {high}" for axis, low, high in spans)
        size = f"{'The apple is' if table.has_drawer else 'Cubes are'} {2 * table.half_size} wide."
        (x, y, z), lead = table.home, table.half_size + rules.FINGER
        return ShortPromptText(
            f"You work a robot arm. {self.task.instruction}\n"
            "Lengths are in mm, with x towards you, y to your right and z up. "
            f"You reach {reach}. {size} The centres are listed without names.\n"
            f"pick lifts what is centred at a point, and holds it at ({x},{y},{z}). "
            "place sets it down. "
            f"push slides the gripper from point to point, with an object {lead} ahead of it.",
            ("pick(x,y,z)", "place(x,y,z)", "push(x1,y1,z1,x2,y2,z2)"),
            f'Give each centre, as in "{name} (-100,50,{table.half_size})".',
            f'Give each centre, as in {{"{name}": [-100, 50, {table.half_size}]}}.',
        )

    @property
    def guide(self) -> FullPromptText:
        table, named = self.table, ", ".join(self.object_names)
        spans = zip("xyz", table.low, table.high, strict=True)
        reach = ", ".join(f"{axis} from {low} to {high}" for axis, low, high in spans)
        home, width = ",".join(map(str, table.home)), 2 * table.half_size
        if table.has_drawer:
            things = (
                f"The apple is a red ball with a green leaf, {width} wide. The drawer is cream, "
                "and sticks out of the brown cabinet on the left."
            )
        else:
            things = f"Each cube has its own colour, and is {width} wide.{self.task.marks_text}"
        return FullPromptText(
            f"You are working a robot arm at a table. {self.task.instruction} Points are (x,y,z) "
            "in whole millimetres: x points towards you, y to your right, and z up from the table. "
            f"The arm reaches {reach}.",
            "Each turn you get a picture of the table, seen from the front, with the grey gripper "
            f"above it. {things} You also get the objects' centres without their names, from left "
            "to right, so use the picture to tell which is which.",
            "There are three moves, and one that cannot be done does nothing.\n"
            "pick(x,y,z) lifts the object whose centre is at that point, and holds it at "
            f"({home}).\n"
            "place(x,y,z) sets the held object down with its centre at that point.\n"
            "push(x1,y1,z1,x2,y2,z2) slides the empty gripper from the first point to the second. "
            f"An object in its way is pushed along, {table.half_size + rules.FINGER} ahead of it.",
            f"Name each object ({named}), and give its centre as (x,y,z).",
            f"Give JSON with each object's name ({named}) and its centre as [x, y, z].",
        )

    def example_turn(self, max_moves: int) -> ExampleTurn:
        """Lets the solver move the first object to where it belongs."""
        has_drawer, count = self.table.has_drawer, len(self.task.names)
        positions = np.array(_EXAMPLE_APPLE if has_drawer else _EXAMPLE_CUBES[:count])
        before = jax.device_get(self._start(positions, np.zeros(count, int)))
        solution = jax.jit(solver.solve, static_argnums=(0, 2))(self.task, before, _EXAMPLE_MOVES)
        pick, place = pair = np.asarray(solution.moves)[:2]
        centres = {name: centre for name, [centre] in self.objects(before).items()}
        order = sorted(centres, key=lambda name: centres[name][1])
        [first] = (name for name in order if centres[name] == tuple(pick[1:4]))
        return ExampleTurn(
            f'Suppose that you read "{self.caption(before).text()}", and that from left to right '
            f"the picture shows: {', '.join(order)}.",
            f"The {first}{' cube' * (not has_drawer)} goes first. I pick it at its centre, and "
            f"place it at ({','.join(map(str, place[1:4]))}).",
            before,
            pair[:max_moves],
            self.state_after(before, pair[:max_moves]),
        )

    def try_level(
        self, key: PRNGKeyArray, validation: Bool[ArrayLike, ""]
    ) -> tuple[TableState, Bool[Array, ""]]:
        """Scatters the objects. Both their yaws and their places must be in the split.

        No skill changes a yaw, so yaws keep an episode in its split.
        """
        table, count = self.table, len(self.task.names)
        low, high = np.array(self.task.starts).swapaxes(0, 1)
        yaw_key, place_key = jax.random.split(key)
        turn = 360 if table.has_drawer else 90  # After which it looks the same again.
        yaws, yaws_fit = sample_layout(
            lambda key: Dice(key, count).between(0, turn - 1, count), yaw_key, validation
        )
        places, places_fit = sample_layout(
            lambda key: Dice(key, 2 * count).between(low, high, count, 2), place_key, validation
        )
        positions = jnp.pad(places, ((0, 0), (0, 1)), constant_values=table.half_size)
        overlaps = (rules.squared_gap(places[:, None], places) < table.spacing**2).sum() > count
        return self._start(positions, yaws), yaws_fit & places_fit & ~overlaps

    def _start(self, positions: Int[Any, "object 3"], yaws: Int[Any, " object"]) -> TableState:
        """Returns a first state, in which nothing is held and any drawer is wide open."""
        return TableState(
            time=jnp.int32(0),
            positions=positions,
            yaws=yaws,
            held=jnp.int32(rules.NOTHING),
            opening=jnp.int32(rules.DRAWER_OPENING * self.table.has_drawer),
        )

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
        """Lists the centres from left to right, which says nothing of which object is which."""
        centres = self._centres(state, jnp)
        labels = ["Centres:", *["),"] * (len(centres) - 1)]
        listed = self._listed(labels, centres[rules.left_to_right(centres)])
        if not self.table.has_drawer:
            return listed
        opening = " The drawer is open by", Integer(rules.DRAWER_OPENING)
        return Filled((*listed.template, *opening), [*listed.values, state.opening])

    def statement(self, state: TableState) -> Filled:
        """Lists each object's name and centre."""
        first, *others = self.object_names
        return self._listed([first, *(f"), {name}" for name in others)], self._centres(state, jnp))

    def objects(self, state: TableState) -> dict[str, list[tuple[int, ...]]]:
        """Returns each object's centre, and that of any drawer."""
        centres = self._centres(state, np).tolist()
        return {name: [tuple(at)] for name, at in zip(self.object_names, centres, strict=True)}

    def solve(self, state: TableState, max_moves: int) -> Solution:
        return solver.solve(self.task, state, max_moves)

    def wander(self, state: TableState, key: PRNGKeyArray) -> Actions:
        return solver.wander(self.task, state, key, self.config.max_actions_per_step)

    def random_actions(self, key: PRNGKeyArray, count: int) -> Actions:
        low, high = self._lowest_action, self._highest_action
        drawn = jax.random.randint(key, (count, len(low)), low, high + 1)
        used = jnp.array(self.argument_counts)[drawn[:, :1]]
        return drawn * (jnp.arange(drawn.shape[1]) <= used)

    def action_space(self, params: GameParams | None = None) -> Any:
        """Returns the workspace, widened to hold 0, which fills the arguments a skill lacks."""
        low, high = self._lowest_action, self._highest_action
        return gymnax_spaces().Box(np.minimum(low, 0), np.maximum(high, 0), low.shape, jnp.int32)

    def is_possible(self, state: TableState) -> bool:
        at, widest = state.positions, rules.DRAWER_OPENING * self.table.has_drawer
        is_listable = np.array_equal(at, np.clip(at, self.lowest, self.highest))
        return is_listable and -1 <= int(state.held) < len(at) and 0 <= int(state.opening) <= widest

    def _centres(self, state: TableState, arrays: Any) -> Int[Array, "object 3"]:
        """Returns the objects' centres and any drawer's, using `arrays`: NumPy or jax.numpy."""
        drawer = [arrays.array([rules.drawer_centre(state)])] if self.table.has_drawer else []
        return arrays.concatenate([state.positions, *drawer])

    def _listed(self, labels: Sequence[str], centres: Int[Array, "object 3"]) -> Filled:
        """Returns text in which each label is followed by a point."""
        point = list(map(Integer, self.highest, self.lowest, (" (", ",", ",")))
        parts: list[Any] = [part for label in labels for part in (label, *point)]
        return Filled((*parts, ")"), list(centres.ravel()))
