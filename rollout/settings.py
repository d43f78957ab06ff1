"""The config keys that a rollout reads."""

from typing import Literal, Self

from pydantic import Field, model_validator

from vagen_jax.errors import InputError
from vagen_jax.inputs.settings import Settings
from vagen_jax.rollout.formats import META


class RolloutConfig(Settings):
    """How episodes are played and replies are sampled: the `rollout` keys."""

    max_turns: int = Field(default=3, ge=1, le=256)
    """Turns per episode."""
    max_reply_tokens: int = Field(default=200, ge=1, le=32_768)
    """Tokens per reply, any thought and the stop token included."""
    max_context_tokens: int | None = Field(default=None, ge=1, le=2**30)
    """Tokens per conversation, system prompt and image tokens included. The host driver's default
    is 32,768."""
    prompt: Literal["short", "full"] = "short"
    """A built-in game's system prompt. `full` explains the picture and each section of a reply,
    with a worked example. Unset: `short` for nano, and `full` for any other model."""
    temperature: float = Field(default=1.0, ge=0.01)
    """The sampling temperature. It is part of the policy, so learner and reference use it too."""
    constrained: bool = False
    """Mask the logits so that every reply is valid."""
    merged_tags: bool = True
    """Let constrained decoding allow tokens that cross a tag's edge, such as `>The`. Otherwise a
    tag has one tokenisation. Unset: true for any model but nano."""
    thinking: bool | None = None
    """Reply through the model's own thinking channel. Unset: only if its template cannot switch
    that off."""
    thinking_token_budget: int | None = Field(default=None, ge=0, le=32_768)
    """Switches thinking on, closes each thought after so many tokens, and constrains the
    answer."""
    episodes_at_once: int | None = Field(default=None, ge=1)
    """Play each turn in chunks of at most so many episodes on each device."""
    share_prefix: bool = True
    """Compute the system prompt, and in training all that episodes begin with, only once."""
    gather_weights: bool = True
    """Decode from a copy of the weights that is laid out for decoding."""

    @property
    def asks_for_thought(self) -> bool:
        return bool(self.thinking) or self.thinking_token_budget is not None

    @property
    def has_grammar(self) -> bool:
        """Whether decoding is constrained. A thought that was cut short would otherwise go on."""
        return self.constrained or self.thinking_token_budget is not None

    @model_validator(mode="after")
    def _check_thinking(self) -> Self:
        if self.thinking is False and self.thinking_token_budget is not None:
            raise InputError(
                "rollout.thinking_token_budget has no effect when rollout.thinking is false"
            )
        return self


class HarnessConfig(Settings):
    """What the policy sees of its earlier turns: the `harness` keys."""

    name: Literal["concat", "no_concat", "compact"] = "concat"
    """What the policy sees of its past."""
    window: int = Field(default=0, ge=0)
    """`no_concat`: earlier turns in each prompt."""
    compact_budget: int = Field(default=4000, ge=1, le=2**20)
    """`compact`: the tokens, system prompt included, at which a conversation is summarised."""
    compact_summary_budget: int | None = Field(default=None, ge=2, le=32_768)
    """`compact`: tokens per summary. Unset: a quarter of the budget, up to a reply's."""

    @model_validator(mode="after")
    def _check_window(self) -> Self:
        if self.window and self.name != "no_concat":
            raise InputError("harness.window has no effect unless harness.name is no_concat")
        return self


class SectionWeights(Settings):
    """What the tokens of each section of a reply weigh in the policy's loss."""

    answer: float | None = Field(default=None, ge=0)
    """What the tokens of the moves weigh in the policy's loss."""
    reasoning: float | None = Field(default=None, ge=0)
    """What the tokens of a thought weigh."""
    observation: float | None = Field(default=None, ge=0)
    """What the tokens of the description before the moves weigh."""
    prediction: float | None = Field(default=None, ge=0)
    """What the tokens of the description after the moves weigh."""
    summary: float | None = Field(default=None, ge=0)
    """What the tokens of a summary weigh."""
    rest: float = Field(default=1.0, ge=0)
    """What all other tokens weigh, and any section whose weight is unset."""

    def of(self, section: str | None) -> float:
        """Returns a section's weight, or that of the `rest` if it has none of its own."""
        key = {"action": "answer", "think": "reasoning", META.tag: "reasoning"}.get(section or "")
        own = getattr(self, key or section or "rest")
        return float(self.rest if own is None else own)
