"""PrimitiveSkill's config keys."""

from typing import Literal

from pydantic import Field, field_validator

from vagen_jax.envs_jax.settings import MAX_RESOLUTION, SceneConfig

TaskName = Literal["PlaceTwoCube", "AlignTwoCube", "StackThreeCube", "PutAppleInDrawer"]


class PrimitiveSkillConfig(SceneConfig):
    """The `env.*` keys of PrimitiveSkill."""

    name: str = "primitive_skill"
    env_id: TaskName = "PlaceTwoCube"
    """The task."""
    stage_reward: float = Field(default=0.2, ge=0)
    """Paid for each stage."""

    resolution: int = Field(default=300, ge=16, le=MAX_RESOLUTION)
    max_steps: int = Field(default=10, ge=1, le=1000)
    max_actions_per_step: int = Field(default=2, ge=1, le=16)

    @field_validator("action_sep")
    @classmethod
    def _check_brackets(cls, separator: str) -> str:
        if set(separator) & set("()"):
            raise ValueError("may hold no bracket, since those enclose a skill's arguments")
        return separator
