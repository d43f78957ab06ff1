"""Generates furnished rooms, and turns them into solids for the ray caster."""

import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from vagen_jax.envs_jax.drawing.raycast import Camera, Scene, Solids, solids
from vagen_jax.envs_jax.levels.sampling import Dice
from vagen_jax.envs_jax.navigation.objects import HALF_WIDTH, THINGS
from vagen_jax.envs_jax.navigation.rules import HEADINGS, PITCH_DEGREES, NavigationState
from vagen_jax.envs_jax.navigation.settings import NavigationConfig

_WALL_HEIGHT = 2600
_CELLS = 5  # To a side. Each holds one piece at most, so that nothing overlaps.
_HALF_WALL = 50
_MOST_DRAWS = 128
_LEAST_HALF_SIDE, _HEIGHTS = 250, (400, 750)  # Of furniture, which hides no object wholly.
_EYE_HEIGHT, _FAR, _TILE = 1200, 16_000, 500
_WALL, _FURNITURE, _CEILING = (205, 195, 180), (135, 112, 92), (228, 226, 220)
_FLOOR = np.array([(150, 146, 140), (138, 134, 128)])


def furnish(config: NavigationConfig, key: PRNGKeyArray) -> tuple[Array, Array, Array, Array]:
    """Returns a random layout: the state's `room`, `blocks`, `kinds` and `places`."""
    dice, count = Dice(key, _MOST_DRAWS), config.furniture
    room = dice.between(*config.room_sides, 2)
    cell, most = room // _CELLS, room // _CELLS // 2 - _HALF_WALL
    numbers = dice.shuffled(_CELLS**2)[: count + config.objects]
    sides = dice.between(_LEAST_HALF_SIDE, most, count, 2)
    slack = most - jnp.concatenate([sides, jnp.full((config.objects, 2), HALF_WIDTH)])
    centres = jnp.stack(divmod(numbers, _CELLS), -1) * cell + cell // 2
    centres += dice.between(-slack, slack, *slack.shape)
    blocks = jnp.concatenate([centres[:count], sides, dice.between(*_HEIGHTS, count, 1)], axis=1)
    kinds = dice.shuffled(len(THINGS))[: config.objects]
    if config.is_long:
        blocks = jnp.concatenate([blocks, _inner_wall(dice, cell)[None]])
    return room, blocks, kinds, centres[count:]


def _inner_wall(dice: Dice, cell: Int[Array, "2"]) -> Int[Array, "5"]:
    """Returns a block that is three cells long, on a line between cells."""
    axis, line, first = dice.between(0, 1), dice.between(2, 3), dice.between(0, 2)
    is_along = jnp.arange(2) == axis
    centre = jnp.where(is_along, cell * (2 * first + 3) // 2, cell * line)
    half = jnp.where(is_along, cell * 3 // 2, _HALF_WALL)
    return jnp.concatenate([centre, half, jnp.array([_WALL_HEIGHT])])


def view(state: NavigationState, degrees_in_view: float) -> tuple[Scene, Camera]:
    """Returns the room as solids, and a camera at the player's eye."""
    half_height = state.blocks[:, 4:] / 2
    blocks = solids(
        jnp.concatenate([state.blocks[:, :2], half_height], axis=1),
        jnp.concatenate([state.blocks[:, 2:4], half_height], axis=1),
        jnp.where(state.blocks[:, 4:] == _WALL_HEIGHT, np.array(_WALL), np.array(_FURNITURE)),
    )
    boxes, spheres, cylinders = (_parts(state, shape) for shape in ("box", "sphere", "cylinder"))
    scene = Scene(_walls(state) + blocks + boxes, spheres, cylinders, _FLOOR, _TILE, _CEILING)
    eye = jnp.append(state.position, _EYE_HEIGHT)
    yaw, pitch = state.heading * math.pi / 2, state.pitch * math.radians(PITCH_DEGREES)
    return scene, Camera(eye, yaw, pitch, math.radians(degrees_in_view), _FAR)


def _walls(state: NavigationState) -> Solids:
    """Returns the outer walls: four boxes of the room's own size, one beyond each side."""
    centres = state.room * (0.5 + HEADINGS)
    half_size = jnp.append(state.room, _WALL_HEIGHT) / 2
    return solids(jnp.c_[centres, jnp.full(4, half_size[2])], half_size, np.array(_WALL))


def _parts(state: NavigationState, shape: str) -> Solids:
    """Returns each object's part of that shape."""
    parts = [getattr(thing, shape) for thing in THINGS]
    table = [(z, side, side, half_height, *colour) for z, side, half_height, colour in parts]
    own = jnp.array(table, jnp.float32)[state.kinds]
    return solids(jnp.c_[state.places, own[:, 0]], own[:, 1:4], own[:, 4:])
