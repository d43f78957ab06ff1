"""The config keys that a rollout reads."""

from typing import Literal, Self

from pydantic import Field, model_validator

from vagen_jax.errors import InputError
from vagen_jax.inputs.settings import Settings
from vagen_jax.rollout.formats import META


class RolloutConfig(Settings):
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
    """Part of the policy: the learner and the reference use it too."""
    constrained: bool = False
    """Mask the logits so that every reply is valid."""
    merged_tags: bool = True
    """Let that mask allow tokens that cross a tag's edge, such as `>The`. Otherwise a tag has
    one tokenisation. Unset: true for any model but nano."""
    thinking: bool | None = None
    """Reply through the model's own thinking channel. Unset: only if its template cannot switch
    that off."""
    thinking_token_budget: int | None = Field(default=None, ge=0, le=32_768)
    """Switches that on, closes each thought after so many tokens, and puts the answer under the
    grammar."""
    episodes_at_once: int | None = Field(default=None, ge=1)
    """Play each turn in chunks of at most so many episodes on each device."""
    share_prefix: bool = True
    """Compute the system prompt once per pass or minibatch, not once per episode."""
    gather_weights: bool = True
    """Decode from a copy of the weights that is laid out for it."""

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
    """A section that has no weight of its own takes that of the `rest`."""

    answer: float | None = Field(default=None, ge=0)
    """What the tokens of the moves weigh in the policy's loss."""
    reasoning: float | None = Field(default=None, ge=0)
    """Those of a thought."""
    observation: float | None = Field(default=None, ge=0)
    """Those of the description before the moves."""
    prediction: float | None = Field(default=None, ge=0)
    """Those of the description after them."""
    summary: float | None = Field(default=None, ge=0)
    """Those of a summary."""
    rest: float = Field(default=1.0, ge=0)
    """All other tokens, and any section whose weight is unset."""

    def of(self, section: str | None) -> float:
        key = {"action": "answer", "think": "reasoning", META.tag: "reasoning"}.get(section or "")
        own = getattr(self, key or section or "rest")
        return float(self.rest if own is None else own)
