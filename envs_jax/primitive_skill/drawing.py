"""Turns the table into solids for the ray caster."""

import math

import jax.numpy as jnp
import numpy as np

from vagen_jax.envs_jax.drawing.raycast import Camera, Scene, Solids, solids
from vagen_jax.envs_jax.primitive_skill import rules
from vagen_jax.envs_jax.primitive_skill.rules import NOTHING, TableState
from vagen_jax.envs_jax.primitive_skill.tasks import (
    TARGET_RADIUS,
    TARGETS,
    AlignTwoCube,
    PlaceTwoCube,
    Task,
)

_COLOURS = {"red": (240, 25, 25), "green": (20, 200, 50), "purple": (160, 50, 235)}
_FLOOR, _TILE, _SKY = np.array([(200, 178, 146), (190, 168, 136)]), 100, (215, 222, 232)
_STEEL, _MARK, _CABINET, _DRAWER = (95, 100, 115), (250, 250, 250), (130, 85, 50), (235, 215, 160)
_PANEL = 5  # Half the thickness of the drawer's sides.
_OVER_CUBES = Camera((470, 0, 440), math.pi, math.radians(-38), math.radians(52), far=3000)
_OVER_DRAWER = Camera((560, -220, 900), math.pi, math.radians(-38), math.radians(58), far=6000)


def view(task: Task, state: TableState) -> tuple[Scene, Camera]:
    """Returns the table as solids, and a camera in front of it."""
    none, half = solids(np.zeros((0, 3)), 0, 0), task.table.half_size
    boxes, spheres, cylinders = _gripper(task, state), none, none
    yaws = jnp.radians(state.yaws)
    if task.table.has_drawer:
        leaf = jnp.stack([jnp.cos(yaws) / 3, jnp.sin(yaws) / 3, jnp.ones(1)], -1) * half
        boxes += solids(state.positions + leaf, (16, 6, 4), _COLOURS["green"], yaws) + _chest(state)
        spheres = solids(state.positions, half, _COLOURS["red"])
    else:
        boxes += solids(state.positions, half, [_COLOURS[name] for name in task.names], yaws)
    if isinstance(task, PlaceTwoCube):
        cylinders = solids(np.c_[TARGETS, (0, 0)], (TARGET_RADIUS, 0, 1), _MARK)
    if isinstance(task, AlignTwoCube):
        boxes += solids((0, 0, 0), (4, 220, 1), _MARK)
    scene = Scene(boxes, spheres, cylinders, _FLOOR, _TILE, _SKY)
    return scene, _OVER_DRAWER if task.table.has_drawer else _OVER_CUBES


def _gripper(task: Task, state: TableState) -> Solids:
    """Returns the gripper's two fingers, palm and arm."""
    half = task.table.half_size
    spread = half + jnp.where(state.held == NOTHING, 22, 8)
    offsets = jnp.array([(0, -spread, 15), (0, spread, 15), (0, 0, half + 28), (0, 0, half + 240)])
    sizes = [(8, 5, half + 8), (8, 5, half + 8), (14, half + 30, 9), (12, 12, 210)]
    return solids(offsets + np.array(task.table.home), sizes, _STEEL)


def _chest(state: TableState) -> Solids:
    """Returns the cabinet and its drawer."""
    half, top, (x, y, z) = rules.CABINET_HALF, rules.CABINET_TOP / 2, rules.drawer_centre(state)
    cabinet = solids((x, rules.CABINET_FRONT - half, top), (half, half, top), _CABINET)
    side, wall = rules.DRAWER_HALF, (rules.DRAWER_RIM - rules.DRAWER_FLOOR) / 2
    offsets = [(0, 0, -wall - _PANEL), (-side, 0, 0), (side, 0, 0), (0, side, 0)]
    sizes = [(side, side, _PANEL), *[(_PANEL, side, wall)] * 2, (side + _PANEL, _PANEL, wall + 10)]
    return cabinet + solids(jnp.array([x, y, z]) + np.array(offsets), sizes, _DRAWER)
