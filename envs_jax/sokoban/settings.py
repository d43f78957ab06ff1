"""Sokoban's config keys."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from vagen_jax.envs_jax.settings import MAX_SIDE, GridConfig

Side = Annotated[int, Field(ge=3, le=MAX_SIDE)]


class SokobanConfig(GridConfig):
    """The `env.*` keys of Sokoban."""

    name: str = "sokoban"
    dim_room: tuple[Side, Side] = (6, 6)
    """Rows and columns, walls included, up to 32 each."""
    num_boxes: int = Field(default=1, ge=1)
    """In each level."""
    box_reward: float = Field(default=0.0, ge=0)
    """Paid for a box pushed onto a target, and charged for one pushed off."""
    board: str | tuple[str, ...] | None = None
    """One fixed board in XSB, as text or a list of rows."""
    levels: str | None = Field(default=None, min_length=1)
    """A file of levels in XSB. Those with `num_boxes` boxes are played, and `dim_room`
    is unused."""
    levels_digest: str | None = None
    """Filled in from that file, so that a run notices if it changes."""
    split_levels: bool = True
    """Keep a fifth of that file for validation. Otherwise both splits have all of it."""
    search_states: int = Field(default=4096, ge=MAX_SIDE**2, le=2**22)
    """The most positions that the solver and the level generator visit."""

    @model_validator(mode="after")
    def _check_room(self) -> Self:
        if self.levels is not None and self.board is not None:
            raise ValueError("board is one level and levels is a file of them; set only one")
        rows, columns = self.dim_room
        if self.levels is not None:
            return self
        if max(rows, columns) < 5 or (rows - 2) * (columns - 2) < self.num_boxes + 2:
            raise ValueError(
                f"dim_room={[rows, columns]}, which includes the walls, leaves no space to push "
                f"num_boxes={self.num_boxes}"
            )
        return self
