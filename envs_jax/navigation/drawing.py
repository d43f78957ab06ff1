"""A room as solids, and the player's eye."""

import math

import jax.numpy as jnp
import numpy as np

from vagen_jax.envs_jax.drawing.raycast import Camera, Scene, Solids, solids
from vagen_jax.envs_jax.navigation.levels import WALL_HEIGHT
from vagen_jax.envs_jax.navigation.rules import HEADINGS, PITCH_DEGREES, NavigationState
from vagen_jax.envs_jax.navigation.things import THINGS

_EYE_HEIGHT, _FAR, _TILE = 1200, 16_000, 500
_WALL, _FURNITURE, _CEILING = (205, 195, 180), (135, 112, 92), (228, 226, 220)
_FLOOR = np.array([(150, 146, 140), (138, 134, 128)])


def view(state: NavigationState, degrees_in_view: float) -> tuple[Scene, Camera]:
    half_height = state.blocks[:, 4:] / 2
    blocks = solids(
        jnp.concatenate([state.blocks[:, :2], half_height], axis=1),
        jnp.concatenate([state.blocks[:, 2:4], half_height], axis=1),
        jnp.where(state.blocks[:, 4:] == WALL_HEIGHT, np.array(_WALL), np.array(_FURNITURE)),
    )
    boxes, spheres, cylinders = (_parts(state, shape) for shape in ("box", "sphere", "cylinder"))
    scene = Scene(_walls(state) + blocks + boxes, spheres, cylinders, _FLOOR, _TILE, _CEILING)
    eye = jnp.append(state.position, _EYE_HEIGHT)
    yaw, pitch = state.heading * math.pi / 2, state.pitch * math.radians(PITCH_DEGREES)
    return scene, Camera(eye, yaw, pitch, math.radians(degrees_in_view), _FAR)


def _walls(state: NavigationState) -> Solids:
    """Four more boxes of the room's own size, one beyond each side."""
    centres = state.room * (0.5 + HEADINGS)
    half_size = jnp.append(state.room, WALL_HEIGHT) / 2
    return solids(jnp.c_[centres, jnp.full(4, half_size[2])], half_size, np.array(_WALL))


def _parts(state: NavigationState, shape: str) -> Solids:
    parts = [getattr(thing, shape) for thing in THINGS]
    table = [(z, side, side, half_height, *colour) for z, side, half_height, colour in parts]
    own = jnp.array(table, jnp.float32)[state.kinds]
    return solids(jnp.c_[state.places, own[:, 0]], own[:, 1:4], own[:, 4:])
