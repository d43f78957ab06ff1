"""A Gymnasium environment, by its registered id or its class's import path."""

from typing import Any

import gymnasium

from vagen_jax.envs_host.adapters.wording import Adapter, Stepped, named_class


class GymnasiumEnv(Adapter):
    _env: Any = None

    def start(self, seed: int) -> tuple[Any, Any]:
        id_, kwargs = self.settings.id, dict[str, Any](self.settings.kwargs)
        kwargs |= {"render_mode": "rgb_array"} if self.settings.render else {}
        own = named_class(id_)
        self._env = gymnasium.make(id_, **kwargs) if own is None else own(**kwargs)
        observation, _ = self._env.reset(seed=seed)
        return self._shown(observation), self._env.action_space

    def act(self, action: Any) -> Stepped:
        observation, reward, terminated, truncated, info = self._env.step(action)
        return Stepped(self._shown(observation), float(reward), terminated, truncated, info)

    async def close(self) -> None:
        if self._env is not None:
            self._env.close()

    def _shown(self, observation: Any) -> Any:
        return self._env.render() if self.settings.render else observation
