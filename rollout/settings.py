"""The config keys that a rollout reads."""

from typing import Literal, Self

from pydantic import Field, model_validator

from vagen_jax.errors import InputError
from vagen_jax.rollout.formats import META
from vagen_jax.settings import Settings


class RolloutConfig(Settings):
    max_turns: int = Field(default=3, ge=1, le=256)
    max_reply_tokens: int = Field(default=200, ge=1, le=32_768)
    max_context_tokens: int | None = Field(default=None, ge=1, le=2**30)
    temperature: float = Field(default=1.0, ge=0.01)
    constrained: bool = False
    thinking: bool | None = None
    thinking_token_budget: int | None = Field(default=None, ge=0, le=32_768)
    episodes_at_once: int | None = Field(default=None, ge=1)
    share_prefix: bool = True
    gather_weights: bool = True

    @property
    def asks_for_thought(self) -> bool:
        return bool(self.thinking) or self.thinking_token_budget is not None

    @property
    def has_grammar(self) -> bool:
        """Without one, a model whose thought was cut short would go on thinking in its answer."""
        return self.constrained or self.thinking_token_budget is not None

    @model_validator(mode="after")
    def _check_thinking(self) -> Self:
        if self.thinking is False and self.thinking_token_budget is not None:
            raise InputError(
                "rollout.thinking_token_budget has no effect when rollout.thinking is false"
            )
        return self


class HarnessConfig(Settings):
    name: Literal["concat", "no_concat", "compact"] = "concat"
    window: int = Field(default=0, ge=0)
    compact_budget: int = Field(default=4000, ge=1, le=2**20)
    compact_summary_budget: int | None = Field(default=None, ge=2, le=32_768)

    @model_validator(mode="after")
    def _check_window(self) -> Self:
        if self.window and self.name != "no_concat":
            raise InputError("harness.window has no effect unless harness.name is no_concat")
        return self


class SectionWeights(Settings):
    """A section that has no weight of its own takes that of the `rest`."""

    answer: float | None = Field(default=None, ge=0)
    reasoning: float | None = Field(default=None, ge=0)
    observation: float | None = Field(default=None, ge=0)
    prediction: float | None = Field(default=None, ge=0)
    summary: float | None = Field(default=None, ge=0)
    rest: float = Field(default=1.0, ge=0)

    def of(self, section: str | None) -> float:
        key = {"action": "answer", "think": "reasoning", META.tag: "reasoning"}.get(section or "")
        own = getattr(self, key or section or "rest")
        return float(self.rest if own is None else own)
