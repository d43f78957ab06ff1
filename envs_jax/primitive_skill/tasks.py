"""The four tasks: where things start, what wins, and the stages on the way."""

from abc import ABC, abstractmethod
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from vagen_jax.envs_jax.primitive_skill import rules
from vagen_jax.envs_jax.primitive_skill.rules import Table, TableState, is_down, squared_gap
from vagen_jax.envs_jax.primitive_skill.settings import TaskName

_CUBES = Table((-100, -200, 10), (150, 200, 200), home=(-100, 0, 200), half_size=20, spacing=57)
TARGETS, TARGET_RADIUS = np.array([(80, -100), (80, 100)]), 50
_ALIGNED, _LOW = 10, 50
_SHUT = 100

Area = tuple[tuple[int, int], tuple[int, int]]  # The least x and y, and the most.


class Task(ABC):
    """One of PrimitiveSkill's tasks: its objects, its goal and the stages that are rewarded."""

    table: ClassVar[Table] = _CUBES
    names: ClassVar[tuple[str, ...]] = ("red", "green")
    starts: ClassVar[tuple[Area, ...]]
    instruction: ClassVar[str]
    marks_text: ClassVar[str] = ""  # What the full prompt says of the marks on the table.
    stage_count: ClassVar[int] = 3
    # Where an object can wait: more spots than the others can block, and clear of every goal.
    free_spots: ClassVar[np.ndarray] = np.array([(-80, y) for y in (-180, -60, 60, 180)])

    @abstractmethod
    def is_done(self, state: TableState) -> Bool[Array, " object"]:
        """Returns whether each object is where it belongs."""

    @abstractmethod
    def goal_spots(self, state: TableState) -> Int[Array, "object spot 2"]:
        """Returns the spots where the solver may put each object. Any one of them will do."""

    def is_due(self, state: TableState) -> Bool[Array, " object"]:
        """Returns, for each object, whether what it is to stand on is in place."""
        return jnp.ones(len(self.names), bool)

    def is_won(self, state: TableState) -> Bool[Array, ""]:
        return self.is_done(state).all()

    def stages(self, state: TableState) -> list[Bool[Array, ""]]:
        """Returns which stages are met: first object held, it placed, and last object held too."""
        first_placed, last = self.is_done(state)[0], len(self.names) - 1
        met = [state.held == 0, first_placed, first_placed & (state.held == last)]
        return met[: self.stage_count]

    def stage(self, state: TableState) -> Int[Array, ""]:
        """Returns the highest stage that is met, counting from 1. A win has met them all."""
        highest = (jnp.array(self.stages(state)) * np.arange(1, self.stage_count + 1)).max()
        return jnp.where(self.is_won(state), self.stage_count, highest)


class PlaceTwoCube(Task):
    """Two cubes go onto a target each."""

    starts = (((-100, -100), (0, 100)),) * 2
    instruction = (
        "Put the red cube on the left target at (80,-100,0), and the green cube on the right "
        "target at (80,100,0)."
    )
    marks_text = " The targets are the two white discs."

    def is_done(self, state: TableState) -> Bool[Array, " object"]:
        gaps = squared_gap(state.positions, jnp.asarray(TARGETS))
        return (gaps <= TARGET_RADIUS**2) & is_down(state)

    def goal_spots(self, state: TableState) -> Int[Array, "object spot 2"]:
        return jnp.asarray(TARGETS)[:, None]


class AlignTwoCube(Task):
    """Two cubes go onto a line."""

    starts = ((100, -200), (150, 100)), ((100, 100), (150, 200))
    instruction = "Move the red cube and the green cube onto the line x = 0."
    marks_text = " The line x = 0 is painted white."
    stage_count = 2

    def is_done(self, state: TableState) -> Bool[Array, " object"]:
        x, _, z = state.positions.T
        return (abs(x) <= _ALIGNED) & (z <= _LOW) & is_down(state)

    def stages(self, state: TableState) -> list[Bool[Array, ""]]:
        return list(self.is_done(state))

    def goal_spots(self, state: TableState) -> Int[Array, "object spot 2"]:
        return jnp.array([[(0, -100), (0, 100)], [(0, 100), (0, -100)]])


class StackThreeCube(Task):
    """Three cubes are stacked in a given order."""

    names = ("red", "green", "purple")
    starts = (((-100, -200), (150, 200)),) * 3
    instruction = "Stack the red cube on the green cube, and the purple cube on the red cube."

    def is_done(self, state: TableState) -> Bool[Array, " object"]:
        red, green, purple = state.positions
        down = is_down(state)
        base = down[1] & (green[2] == self.table.half_size)
        middle = base & down[0] & _is_on(red, green)
        return jnp.array([middle, base, middle & down[2] & _is_on(purple, red)])

    def goal_spots(self, state: TableState) -> Int[Array, "object spot 2"]:
        (red, green, _), free = state.positions[:, :2], self.free_spots
        return jnp.stack([jnp.broadcast_to(each, free.shape) for each in (green, free, red)])

    def is_due(self, state: TableState) -> Bool[Array, " object"]:
        done, is_green_bare = self.is_done(state), ~rules.is_covered(self.table, state)[1]
        return jnp.array([done[1] & is_green_bare, True, done[0]])


class PutAppleInDrawer(Task):
    """An apple goes into a drawer, which is then pushed shut."""

    table = Table((-500, -600, 10), (-100, 200, 650), (-350, 100, 500), 35, 70, has_drawer=True)
    names = ("apple",)
    starts = (((-150, 100), (-100, 200)),)
    instruction = "Put the apple in the drawer, then push the drawer shut, towards -y."
    free_spots = np.array([(-200, 100)])
    stage_count = 2

    def is_done(self, state: TableState) -> Bool[Array, " object"]:
        return rules.in_drawer(self.table, state)

    def is_won(self, state: TableState) -> Bool[Array, ""]:
        return super().is_won(state) & (state.opening <= _SHUT)

    def goal_spots(self, state: TableState) -> Int[Array, "object spot 2"]:
        x, y, _ = rules.drawer_centre(state)
        exposed = jnp.maximum(y, rules.CABINET_FRONT + self.table.half_size)
        return jnp.array([[(x, exposed)]])


def _is_on(upper: rules.Point, lower: rules.Point) -> Bool[Array, ""]:
    rise = upper[2] - lower[2]
    return (squared_gap(upper, lower) < rules.SUPPORT**2) & (rise == 2 * _CUBES.half_size)


TASKS: dict[TaskName, Task] = {
    "PlaceTwoCube": PlaceTwoCube(),
    "AlignTwoCube": AlignTwoCube(),
    "StackThreeCube": StackThreeCube(),
    "PutAppleInDrawer": PutAppleInDrawer(),
}
