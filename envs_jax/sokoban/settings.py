"""Sokoban's config keys."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from vagen_jax.envs_jax.settings import MAX_SIDE, GridConfig

Side = Annotated[int, Field(ge=3, le=MAX_SIDE)]


class SokobanConfig(GridConfig):
    name: str = "sokoban"
    dim_room: tuple[Side, Side] = (6, 6)
    num_boxes: int = Field(default=1, ge=1)
    box_reward: float = Field(default=0.0, ge=0)
    board: str | tuple[str, ...] | None = None
    search_states: int = Field(default=4096, ge=MAX_SIDE**2, le=2**22)

    @model_validator(mode="after")
    def _check_room(self) -> Self:
        rows, columns = self.dim_room
        if max(rows, columns) < 5 or (rows - 2) * (columns - 2) < self.num_boxes + 2:
            raise ValueError(
                f"dim_room={[rows, columns]}, which includes the walls, leaves no space to push "
                f"num_boxes={self.num_boxes}"
            )
        return self
