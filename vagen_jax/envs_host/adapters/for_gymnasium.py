"""The adapter for Gymnasium environments."""

from typing import Any

import gymnasium
import numpy as np

from vagen_jax.envs_host.adapters.base import Adapter, load_class

_MINIGRID_CELL_PIXELS = 32


class GymnasiumEnv(Adapter):
    """A Gymnasium environment, by its registered id or its class's import path."""

    _env: Any = None

    def start(self, seed: int) -> tuple[Any, Any]:
        id_, kwargs = self.settings.id, dict[str, Any](self.settings.kwargs)
        kwargs |= {"render_mode": "rgb_array"} if self.settings.render else {}
        env_class = load_class(id_)
        self._env = gymnasium.make(id_, **kwargs) if env_class is None else env_class(**kwargs)
        observation, _ = self._env.reset(seed=seed)
        return self._visible(observation), self._env.action_space

    def act(self, action: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self._env.step(action)
        return self._visible(observation), reward, terminated, truncated, info

    async def close(self) -> None:
        if self._env is not None:
            self._env.close()

    def _visible(self, observation: Any) -> Any:
        """Returns what the model is shown of an observation.

        With `render` a frame stands in for the numbers. Text, such as a mission, cannot be seen in
        the frame, so it is kept.
        """
        parts = observation if isinstance(observation, dict) else {}
        texts = {name: part for name, part in parts.items() if isinstance(part, str)}
        if self.settings.render:
            return texts | {"frame": self._env.render()} if texts else self._env.render()
        # MiniGrid's image holds a code for each cell that the agent sees, and no colours.
        world: Any = getattr(self._env, "unwrapped", None)
        side = getattr(world, "agent_view_size", None)
        if hasattr(world, "get_pov_render") and np.shape(parts.get("image", 0)) == (side, side, 3):
            return observation | {"image": world.get_pov_render(_MINIGRID_CELL_PIXELS)}
        return observation
