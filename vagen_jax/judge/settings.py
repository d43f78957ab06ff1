"""The `judge` config keys."""

import re
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from vagen_jax.errors import InputError
from vagen_jax.settings import Settings, check_url

MAX_AUDIT_SAMPLES = 100_000


class ServerConfig(Settings):
    """How to reach a model behind an OpenAI-compatible API."""

    model: str | None = Field(default=None, min_length=1)
    base_url: str | None = None
    api_key_env: str = "OPENAI_API_KEY"
    temperature: float | None = Field(default=0.0, ge=0, le=2)
    max_answer_tokens: int = Field(default=512, ge=1)
    timeout: float = Field(default=30.0, gt=0)
    deadline: float = Field(default=120.0, gt=0)
    retries: int = Field(default=2, ge=0, le=10)
    concurrency: int = Field(default=32, ge=1, le=1000)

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
    kind: Literal["none", "exact", "mesh", "api"] = "exact"
    method: Literal["extract", "verdict"] = "extract"

    state_estimation_reward: float = Field(default=0.015, ge=0)
    transition_modeling_reward: float = Field(default=0.015, ge=0)
    score_base: float = Field(default=0.334, ge=0, lt=1)
    credit_site: Literal["turn_end", "section_end"] = "turn_end"
    aggregation: Literal["per_turn", "episode_mean"] = "per_turn"
    repetition_penalty: float = Field(default=0.0, ge=0)
    repetition_top: int = Field(default=5, ge=1)
    repetition_min_count: int = Field(default=4, ge=2)
    repetition_below: float = Field(default=0.7, gt=0, le=1)

    cache_size: int = Field(default=65_536, ge=0)
    max_failure_rate: float = Field(default=0.2, ge=0, le=1)
    audit_samples: int = Field(default=64, ge=0, le=MAX_AUDIT_SAMPLES)
    log: bool = False

    revision: str | None = None
    dtype: Literal["float32", "bfloat16"] = "float32"
    devices: int | None = Field(default=None, ge=0)
    fsdp: int | None = Field(default=None, ge=1)
    tp: int | None = Field(default=1, ge=1)
    batch_size: int = Field(default=32, ge=1, le=4096)

    @property
    def uses_model(self) -> bool:
        return self.kind in ("mesh", "api")

    @model_validator(mode="after")
    def _check_model_is_named(self) -> Self:
        if self.uses_model and self.model is None:
            raise InputError(f"judge.kind={self.kind} needs judge.model")
        return self
