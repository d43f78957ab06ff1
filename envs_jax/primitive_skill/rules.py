"""The table and its three skills, without dynamics. Lengths are in millimetres.

The viewer faces -x, with +y to the right and +z up. A skill that cannot be done does nothing.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Int

from vagen_jax.envs_jax.game import GameState

SKILLS, ARGUMENT_COUNTS = ("pick", "place", "push"), (3, 3, 6)
PICK, PLACE, PUSH = range(3)
NOTHING = -1
GRASP = 20  # On each axis, from an object's centre.
SUPPORT = 20  # One cube rests on another only if their centres are nearer than this.
PRESS = 10  # How far below its resting height an object may be put.
FINGER = 10  # The radius of the closed gripper.
_PUSH_SAMPLES = 192  # At most 5 mm apart.

# A cabinet stands to the left, and its drawer slides out towards +y.
CABINET_X, CABINET_FRONT, CABINET_HALF, CABINET_TOP = -300, -400, 150, 400
DRAWER_HALF, DRAWER_FLOOR, DRAWER_RIM, DRAWER_OPENING = 140, 150, 260, 200
INSIDE = 100  # From the drawer's centre, to that of an apple which fits.

Point = Int[Array, "3"]


class Table(NamedTuple):
    """What stays the same in all of a task's levels."""

    low: tuple[int, int, int]  # The workspace's corners.
    high: tuple[int, int, int]
    home: tuple[int, int, int]  # Where the gripper waits between skills, with what it holds.
    half_size: int  # Of each object.
    spacing: int  # Two objects that are nearer would overlap, at some yaw.
    has_drawer: bool = False


class TableState(GameState):
    """Where the objects are, which one is held, and how far the drawer is open."""

    positions: Int[Array, "object 3"]
    yaws: Int[Array, " object"]  # In degrees. No skill turns an object.
    held: Int[Array, ""]
    opening: Int[Array, ""]  # The drawer's.


def move(table: Table, state: TableState, action: Int[ArrayLike, "7"]) -> TableState:
    """Returns the state after a skill. A number that is no skill does nothing."""
    given = jnp.nan_to_num(jnp.asarray(action, jnp.float32), nan=NOTHING)
    points = jnp.clip(given[1:].reshape(2, 3), np.array(table.low), np.array(table.high))
    start, end = jnp.round(points).astype(jnp.int32)
    state = jax.tree.map(jnp.asarray, state)
    outcomes = (
        _pick(table, state, start),
        _place(table, state, start),
        _push(table, state, start, end),
    )
    chosen = [given[0] == skill for skill in (PICK, PLACE, PUSH)]
    return jax.tree.map(lambda old, *new: jnp.select(chosen, new, old), state, *outcomes)


def drawer_centre(state: TableState) -> tuple[ArrayLike, ArrayLike, ArrayLike]:
    y = CABINET_FRONT + state.opening - DRAWER_HALF
    return CABINET_X, y, (DRAWER_FLOOR + DRAWER_RIM) // 2


def in_drawer(table: Table, state: TableState) -> Bool[Array, " object"]:
    """Returns whether each object lies in the drawer."""
    near = abs(state.positions[:, :2] - jnp.array(drawer_centre(state)[:2])) <= INSIDE
    rests = state.positions[:, 2] == DRAWER_FLOOR + table.half_size
    return table.has_drawer & near.all(-1) & rests & is_down(state)


def is_down(state: TableState) -> Bool[Array, " object"]:
    """Returns whether each object is out of the gripper."""
    return jnp.arange(len(state.positions)) != state.held


def left_to_right(points: Int[Array, "point 3"]) -> Int[Array, " point"]:
    """Returns the points' indices in order of y, then x, then z."""
    return jnp.lexsort(points[:, (2, 0, 1)].T)


def is_covered(table: Table, state: TableState) -> Bool[Array, " object"]:
    """Returns whether each object is under another, or shut inside the cabinet."""
    at = state.positions
    above = (squared_gap(at[:, None], at) < table.spacing**2) & (at[:, 2] > at[:, None, 2])
    is_shut_in = in_drawer(table, state) & (at[:, 1] < CABINET_FRONT + table.half_size)
    return (above & is_down(state)).any(-1) | is_shut_in


def landing(
    table: Table, state: TableState, point: Point
) -> tuple[Int[Array, ""], Bool[Array, ""]]:
    """Returns the height at which the held object would land, and whether it would stay."""
    apart, heights = squared_gap(point, state.positions), state.positions[:, 2]
    beneath = is_down(state) & (apart < table.spacing**2)
    height = jnp.where(beneath, heights + 2 * table.half_size, table.half_size).max()
    carries = beneath & (apart < SUPPORT**2) & (heights + 2 * table.half_size == height)
    is_steady = carries.any() | ~beneath.any()
    if not table.has_drawer:
        return height, is_steady
    on_top = (
        abs(point[:2] - np.array([CABINET_X, CABINET_FRONT - CABINET_HALF])) < CABINET_HALF
    ).all()
    inside = (abs(point[:2] - jnp.array(drawer_centre(state)[:2])) <= INSIDE).all()
    inside &= point[1] >= CABINET_FRONT + table.half_size
    height += jnp.select([on_top, inside], [CABINET_TOP, DRAWER_FLOOR])
    return height, on_top | inside | ~_meets_furniture(table, state, point)


def _pick(table: Table, state: TableState, point: Point) -> TableState:
    offsets = state.positions - point
    within = (abs(offsets) <= GRASP).all(-1) & ~is_covered(table, state) & (state.held == NOTHING)
    nearest = jnp.where(within, (offsets**2).sum(-1), 2**31 - 1).argmin()
    lifted = state.replace(positions=state.positions.at[nearest].set(table.home), held=nearest)
    return _if(within.any(), lifted, state)


def _place(table: Table, state: TableState, point: Point) -> TableState:
    height, is_steady = landing(table, state, point)
    positions = state.positions.at[state.held].set(point.at[2].set(height))
    can = (state.held != NOTHING) & is_steady & (point[2] >= height - PRESS)
    return _if(can, state.replace(positions=positions, held=NOTHING), state)


def _push(table: Table, state: TableState, start: Point, end: Point) -> TableState:
    """Moves the gripper level, at the start's height, and with it the first thing that it meets."""
    pushed = _push_object(table, state, start, end)
    if table.has_drawer:
        front = CABINET_FRONT + state.opening
        share = (start[1] - front) / jnp.maximum(start[1] - end[1], 1)
        meets = abs(start[0] + share * (end[0] - start[0]) - CABINET_X) <= DRAWER_HALF
        meets &= (start[1] >= front) & (end[1] < front)
        meets &= (start[2] >= DRAWER_FLOOR) & (start[2] <= DRAWER_RIM)
        slide = jnp.maximum(end[1], CABINET_FRONT) - front
        positions = state.positions.at[:, 1].add(slide * in_drawer(table, state))
        pushed = _if(
            meets, state.replace(positions=positions, opening=state.opening + slide), pushed
        )
    return _if(state.held == NOTHING, pushed, state)


def _push_object(table: Table, state: TableState, start: Point, end: Point) -> TableState:
    """Slides the first object in the way, until it meets something or the workspace ends."""
    path, reach = jnp.float32(end - start)[:2], table.half_size + FINGER
    length = jnp.linalg.norm(path)
    way, offsets = path / jnp.maximum(length, 1), (state.positions - start)[:, :2]
    along, aside = (offsets * way).sum(-1), offsets[:, 0] * way[1] - offsets[:, 1] * way[0]
    contact = along - jnp.sqrt(jnp.maximum(reach**2 - aside**2, 0))
    touched = (abs(aside) < reach) & (along >= 0) & (contact < length)
    touched &= abs(state.positions[:, 2] - start[2]) <= table.half_size
    first = jnp.where(touched, contact, jnp.inf).argmin()
    slides = (state.positions[:, 2] == table.half_size) & ~is_covered(table, state)

    distances = (length - contact[first]) * np.linspace(0, 1, _PUSH_SAMPLES, dtype=np.float32)
    stops = state.positions[first, :2] + jnp.round(distances[:, None] * way).astype(jnp.int32)
    others = jnp.arange(len(state.positions)) != first
    blocked = ((squared_gap(stops[:, None], state.positions) < table.spacing**2) & others).any(-1)
    blocked |= ((stops < np.array(table.low[:2])) | (stops > np.array(table.high[:2]))).any(-1)
    blocked |= table.has_drawer & _meets_furniture(table, state, stops)
    last = jnp.maximum(jnp.where(blocked.any(), blocked.argmax(), _PUSH_SAMPLES) - 1, 0)
    moved = state.replace(positions=state.positions.at[first, :2].set(stops[last]))
    return _if(touched.any() & slides[first], moved, state)


def _meets_furniture(
    table: Table, state: TableState, at: Int[Array, "... _"]
) -> Bool[Array, "..."]:
    is_beside = abs(at[..., 0] - CABINET_X) >= CABINET_HALF + table.half_size
    return ~is_beside & (at[..., 1] < CABINET_FRONT + state.opening + table.half_size)


def squared_gap(one: Int[Array, "... _"], other: Int[Array, "... _"]) -> Int[Array, "..."]:
    """Returns the squared distance between points, seen from above."""
    return ((one[..., :2] - other[..., :2]) ** 2).sum(-1)


def _if(condition: Bool[Array, ""], new: TableState, old: TableState) -> TableState:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), new, old)
