"""FrozenLake's config keys."""

from pydantic import Field

from vagen_jax.envs_jax.settings import MAX_SIDE, GridConfig


class FrozenLakeConfig(GridConfig):
    name: str = "frozenlake"
    size: int = Field(default=4, ge=2, le=MAX_SIDE)
    p: float = Field(default=0.8, gt=0, le=1)
    desc: str | tuple[str, ...] | None = None
    is_slippery: bool = False
    slip_prob: float = Field(default=0.0, ge=0, le=1)

    cell_pixels: int = Field(default=64, ge=4, le=128)
    prompt_format: str = "free_think"
    format_reward: float = Field(default=0.02, ge=0)
    max_actions_per_step: int = Field(default=5, ge=1, le=16)
