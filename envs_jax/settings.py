"""The settings that the built-in games share. Names follow VAGEN wherever it has the key."""

import re
from typing import Literal

from pydantic import Field, field_validator

from vagen_jax.inputs.settings import Settings, sections_as_text

MAX_SIDE = 32
MAX_RESOLUTION = 512


class GameConfig(Settings):
    """The `env.*` keys that every built-in game has."""

    name: str
    """`sokoban`, `frozenlake`, `navigation` or `primitive_skill`."""
    render_mode: Literal["vision", "text"] = "vision"
    """Whether a board is shown as a picture or in symbols."""
    max_steps: int = Field(default=100, ge=1, le=1_000_000)
    """Moves after which an episode is cut short."""
    success_reward: float = Field(default=1.0, gt=0)
    """Paid on the winning move."""
    step_penalty: float = Field(default=0.0, ge=0)
    """Charged for each move."""

    # How a language model talks to the game. Read by the rollout, not by the rules.
    prompt_format: str = "wm"
    """The reply format: a name, or a list of sections."""
    strict_format: bool = False
    """A malformed reply runs none of its actions."""
    format_reward: float = Field(default=0.1, ge=0)
    """Paid for a valid reply of which some move had an effect."""
    max_actions_per_step: int = Field(default=3, ge=1, le=16)
    """Moves per turn."""
    action_sep: str = ","
    """The punctuation between moves."""

    _accept_sections = field_validator("prompt_format", mode="before")(sections_as_text)

    @field_validator("action_sep")
    @classmethod
    def _check_separator(cls, separator: str) -> str:
        if not re.fullmatch(r"[!-.:;=?@\\^`|~]{1,4}", separator):
            raise ValueError(f"should be punctuation such as ',' or '|', got {separator!r}")
        return separator

    @property
    def solution_range(self) -> tuple[int, int]:
        """The inclusive bounds on the length of a level's solution."""
        return 1, self.max_steps


class GridConfig(GameConfig):
    """The keys that the grid games add."""

    cell_pixels: int = Field(default=16, ge=4, le=128)
    """The side of a cell in a frame. FrozenLake frames are capped at 512 pixels."""
    min_solution_steps: tuple[int, int] | None = None
    """`[low, high]`: inclusive bounds on a level's shortest solution."""

    @field_validator("min_solution_steps")
    @classmethod
    def _check_range(cls, steps: tuple[int, int] | None) -> tuple[int, int] | None:
        if steps is not None and not (0 <= steps[0] <= steps[1] and 1 <= steps[1] <= 10_000):
            raise ValueError(
                f"should be [low, high] with low <= high, and high 1 to 10000; got {list(steps)}"
            )
        return steps

    @property
    def solution_range(self) -> tuple[int, int]:
        low, high = self.min_solution_steps or (1, self.max_steps)
        return max(low, 1), high


class SceneConfig(GameConfig):
    """The keys that the 3D games add."""

    render_mode: Literal["vision"] = "vision"
    resolution: int = Field(ge=16, le=MAX_RESOLUTION)
    """The side of a frame."""
    action_sep: str = "|"

    @field_validator("prompt_format")
    @classmethod
    def _check_notation(cls, name: str) -> str:
        if name.endswith("_symbolic"):
            raise ValueError("a 3D scene cannot be drawn in symbols; use words, or _structured")
        return name
