"""The settings of an outside environment that is played as a game."""

from pydantic import Field

from vagen_jax.envs_jax.settings import GameConfig


class GymnaxConfig(GameConfig):
    """What `env.name=gymnax` and its `env.config` come to. The rewards are the environment's."""

    name: str = "gymnax"
    id: str
    kwargs: str = "{}"  # These two are JSON, so that the config can be hashed.
    params: str = "{}"
    goal: str | None = None
    actions: tuple[str, ...] = ()
    answers: tuple[str, ...] = ()
    success_return: float | None = None

    max_steps: int = 1_000_000
    success_reward: float = 0.0
    prompt_format: str = "no_think"
    format_reward: float = Field(default=0.0, ge=0)
    max_actions_per_step: int = Field(default=1, ge=1, le=16)
