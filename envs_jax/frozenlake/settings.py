"""FrozenLake's config keys."""

from pydantic import Field

from vagen_jax.envs_jax.settings import MAX_SIDE, GridConfig


class FrozenLakeConfig(GridConfig):
    """The `env.*` keys of FrozenLake."""

    name: str = "frozenlake"
    size: int = Field(default=4, ge=2, le=MAX_SIDE)
    """The side of the map."""
    p: float = Field(default=0.8, gt=0, le=1)
    """The chance that a cell is ice."""
    desc: str | tuple[str, ...] | None = None
    """One fixed map, as Gymnasium's rows."""
    is_slippery: bool = False
    """A move goes as intended, or to either side, a third of the time each."""
    slip_prob: float = Field(default=0.0, ge=0, le=1)
    """The chance that a move turns sideways, before `is_slippery` applies."""

    cell_pixels: int = Field(default=64, ge=4, le=128)
    prompt_format: str = "free_think"
    format_reward: float = Field(default=0.02, ge=0)
    max_actions_per_step: int = Field(default=5, ge=1, le=16)
