"""XLand-MiniGrid's environments behind gymnax's API, with the agent's own view as a picture."""

from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xminigrid
from jaxtyping import Array, PRNGKeyArray, UInt8
from xminigrid.core.constants import NUM_COLORS, NUM_TILES
from xminigrid.rendering.rgb_render import render_tile

from vagen_jax.envs_jax.drawing.sprites import lay_out

_CELL_PIXELS = 16


class MiniGrid:
    """A registered XLand-MiniGrid task. The agent is at the bottom of its view, and faces up."""

    action_names = ("forward", "right", "left", "take", "drop", "toggle")

    def __init__(self, id_: str, **params: Any) -> None:
        self._env, self.default_params = xminigrid.make(id_, **params)

    def reset(self, key: PRNGKeyArray, params: Any) -> tuple[Any, Any]:
        timestep = self._env.reset(params, key)
        return timestep.observation, timestep

    def step(self, key: PRNGKeyArray, timestep: Any, action: Array, params: Any) -> tuple[Any, ...]:
        timestep = self._env.step(params, timestep, action)
        terminated = timestep.discount == 0
        truncated = timestep.last() & ~terminated
        info = {"success": timestep.reward > 0}  # A wrong goal ends a task too, and pays nothing.
        return timestep.observation, timestep, timestep.reward, terminated, truncated, info

    def draw(self, timestep: Any) -> UInt8[Array, "height width 3"]:
        view = jnp.asarray(timestep.observation, jnp.int32)
        tiles = view[..., 0] * NUM_COLORS + view[..., 1]
        return lay_out(_sprites(), tiles.at[-1, len(view) // 2].add(NUM_TILES * NUM_COLORS))


@cache
def _sprites() -> UInt8[np.ndarray, "tile pixels pixels 3"]:
    """Draws each tile in each colour, and then again with the agent on it."""
    with jax.ensure_compile_time_eval():
        return np.array(
            [
                render_tile(tile, direction, tile_size=_CELL_PIXELS, subdivs=1)
                for direction in (None, 0)
                for tile in np.ndindex(NUM_TILES, NUM_COLORS)
            ],
            np.uint8,
        )
