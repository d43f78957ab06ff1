"""The `rollout` config keys."""

from pydantic import Field

from vagen_jax.settings import Settings


class RolloutConfig(Settings):
    max_turns: int = Field(default=3, ge=1, le=256)
    max_reply_tokens: int = Field(default=200, ge=1, le=32_768)
    max_context_tokens: int | None = Field(default=None, ge=1, le=2**30)
    temperature: float = Field(default=1.0, ge=0.01)
    constrained: bool = False
    episodes_at_once: int | None = Field(default=None, ge=1)
    share_prefix: bool = True
    gather_weights: bool = True
