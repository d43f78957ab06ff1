"""Navigation's config keys. As in VAGEN, lengths here are in metres."""

import math
from typing import Literal, Self

from pydantic import Field, model_validator

from vagen_jax.envs_jax.settings import MAX_RESOLUTION, SceneConfig

InstructionSet = Literal[
    "base", "common_sense", "visual_appearance", "complex_instruction", "long_horizon"
]
_SPARE_TURNS = 2  # Of the steps, those that facing the target can take.


class NavigationConfig(SceneConfig):
    """The `env.*` keys of Navigation."""

    name: str = "navigation"
    eval_set: InstructionSet = "base"
    """The instruction set."""
    step_length: float = Field(default=0.3, ge=0.1, le=1)
    """In metres. VAGEN's paper used 0.5."""
    success_threshold: float = Field(default=1.0, ge=0.6, le=3)
    """In metres from the target. VAGEN's paper used 1.5."""
    start_distance: tuple[float, float] | None = None
    """From the target, in metres. Unset: `[2.5, 3]`, or `[4, 5]` for `long_horizon`."""
    objects: int = Field(default=6, ge=1, le=14)
    """In a room."""
    furniture: int = Field(default=3, ge=1, le=8)
    """Pieces in a room."""
    fov: float = Field(default=100, ge=30, le=150)
    """Degrees in view."""

    resolution: int = Field(default=255, ge=16, le=MAX_RESOLUTION)
    max_steps: int = Field(default=30, ge=1 + _SPARE_TURNS, le=1000)
    prompt_format: str = "free_think"
    format_reward: float = Field(default=0.01, ge=0)
    max_actions_per_step: int = Field(default=5, ge=1, le=16)

    @property
    def is_long(self) -> bool:
        return self.eval_set == "long_horizon"

    @property
    def start_range(self) -> tuple[float, float]:
        """`start_distance`, or its default for the instruction set."""
        return self.start_distance or ((4.0, 5.0) if self.is_long else (2.5, 3.0))

    @property
    def stride(self) -> int:
        """`step_length` in millimetres."""
        return round(1000 * self.step_length)

    @property
    def room_sides(self) -> tuple[int, int]:
        """The least and the greatest side of a room, in millimetres."""
        return (7000, 8000) if self.is_long else (5000, 7000)

    @property
    def longest_walk(self) -> int:
        """The most steps that a level may need: a diagonal, and a few for going round things."""
        diagonal = math.sqrt(2) * (self.start_range[1] - self.success_threshold)
        detour = 2.0 if self.is_long else 0.5
        return min(math.ceil((diagonal + detour) / self.step_length), self.max_steps - _SPARE_TURNS)

    @model_validator(mode="after")
    def _check_start(self) -> Self:
        low, high = self.start_range
        if not self.success_threshold < low <= high <= 12:
            raise ValueError(
                f"start_distance={[low, high]} should be [low, high], beyond "
                f"success_threshold={self.success_threshold} and up to 12"
            )
        return self
