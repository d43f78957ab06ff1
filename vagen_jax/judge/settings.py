"""The `judge` config keys."""

import re
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from vagen_jax.errors import InputError
from vagen_jax.inputs.settings import Settings, check_url
from vagen_jax.model_servers.access import ExtraBody
from vagen_jax.model_servers.openai_chat import MaxTokensField

MAX_AUDIT_SAMPLES = 100_000


class ServerConfig(Settings):
    """How to reach a model behind an OpenAI-compatible API."""

    model: str | None = Field(default=None, min_length=1)
    """The server's name for the model. For a judge on a mesh, a Hub name or a folder."""
    base_url: str | None = None
    """An OpenAI-compatible server. Unset: `$OPENAI_BASE_URL`, or OpenAI's own."""
    api_key_env: str = "OPENAI_API_KEY"
    """The environment variable that holds the server's key."""
    temperature: float | None = Field(default=0.0, ge=0, le=2)
    """The sampling temperature, which is sent with each request unless it is `null`."""
    max_answer_tokens: int = Field(default=512, ge=1)
    """The most tokens of an answer, thinking included."""
    max_tokens_field: MaxTokensField | None = None
    """The field that carries that limit. Unset: `max_completion_tokens`, and `max_tokens` once the
    server refuses or ignores that."""
    extra_body: ExtraBody = {}
    """Further fields for each request, such as `chat_template_kwargs.enable_thinking=false`."""
    timeout: float = Field(default=30.0, gt=0)
    """Seconds for one attempt."""
    deadline: float = Field(default=120.0, gt=0)
    """Seconds for all the requests of a step, a validation or 256 taught episodes."""
    retries: int = Field(default=2, ge=0, le=10)
    """Further attempts for each request."""
    concurrency: int = Field(default=32, ge=1, le=1000)
    """Requests in flight."""

    @field_validator("base_url")
    @classmethod
    def _check_url(cls, url: str | None) -> str | None:
        return check_url(url, "http://localhost:8000/v1", "api_key_env")

    # The config is written to the run folder, so this may neither hold nor echo a secret.
    @field_validator("api_key_env")
    @classmethod
    def _check_variable(cls, name: str) -> str:
        if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name):
            raise ValueError("should be the upper-case name of an environment variable, not a key")
        return name


class JudgeConfig(ServerConfig):
    """Who scores the policy's descriptions of the world, and what a score earns."""

    kind: Literal["none", "exact", "mesh", "api"] = "exact"
    """Who scores descriptions. `none` switches the world-model rewards off; accuracy is still
    logged."""
    method: Literal["extract", "verdict"] = "extract"
    """Whether the judge lists what a text states, or says yes or no."""

    state_estimation_reward: float = Field(default=0.015, ge=0)
    """The most that an `<observation>` earns in a turn."""
    transition_modeling_reward: float = Field(default=0.015, ge=0)
    """The most that a `<prediction>` earns in a turn."""
    score_base: float = Field(default=0.334, ge=0, lt=1)
    """The score up to which nothing is paid; about the F1 of guessing."""
    credit_site: Literal["turn_end", "section_end"] = "turn_end"
    """The token that is paid: the turn's last, or the one that closes the description."""
    aggregation: Literal["per_turn", "episode_mean"] = "per_turn"
    """`episode_mean` scales by `rollout.max_turns` over the turns played."""
    repetition_penalty: float = Field(default=0.0, ge=0)
    """The share of its reward that a common, wrong description is charged."""
    repetition_top: int = Field(default=5, ge=1)
    """A description is common only if it is among so many of the batch's most frequent."""
    repetition_min_count: int = Field(default=4, ge=2)
    """A description is common only if the batch holds it at least so often."""
    repetition_below: float = Field(default=0.7, gt=0, le=1)
    """A common description is wrong if its score is below this."""

    cache_size: int = Field(default=65_536, ge=0)
    """How many answers are cached."""
    max_failure_rate: float = Field(default=0.2, ge=0, le=1)
    """Stop if the judge fails on a larger share of a step's descriptions."""
    audit_samples: int = Field(default=64, ge=0, le=MAX_AUDIT_SAMPLES)
    """Descriptions that a model is audited on at start-up."""
    log: bool = False
    """Write every judgement to the run folder."""

    revision: str | None = None
    """`mesh`: a branch, tag or commit on the Hub."""
    dtype: Literal["float32", "bfloat16"] = "float32"
    """`mesh`: the type in which it computes."""
    devices: int | None = Field(default=None, ge=0)
    """`mesh`: how many devices are its own. 0 shares the policy's. Unset: any to spare."""
    fsdp: int | None = Field(default=None, ge=1)
    """`mesh`: shards of its weights. Unset: all that divide them."""
    tp: int | None = Field(default=1, ge=1)
    """`mesh`: tensor-parallel shards. `null` takes all that divide its KV heads."""
    batch_size: int = Field(default=32, ge=1, le=4096)
    """`mesh`: requests per call."""

    @property
    def uses_model(self) -> bool:
        return self.kind in ("mesh", "api")

    @model_validator(mode="after")
    def _check_model_is_named(self) -> Self:
        if self.uses_model and self.model is None:
            raise InputError(f"judge.kind={self.kind} needs judge.model")
        return self
