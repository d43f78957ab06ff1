"""The config keys of the host driver, and of an environment that is not one of our games."""

from typing import Any, Literal, Self

from pydantic import Field, JsonValue, field_serializer, field_validator, model_validator

from vagen_jax.envs_host.registry import plain_name
from vagen_jax.envs_host.remote.settings import ClientConfig, check_server_url
from vagen_jax.inputs.settings import Settings

_LONGEST_WAIT = 7 * 86_400.0


class HostConfig(Settings):
    enabled: bool = False
    """Play a built-in game under the host driver too."""
    url: str | None = None
    """Play the environments on this `serve-env` server."""
    isolation: Literal["auto", "process", "thread"] = "auto"
    """What each episode runs in. `auto` gives threads to our games, gymnax, the shop, SVG and the
    remote client."""
    max_open: int = Field(default=128, ge=1, le=4096)
    """Episodes at a time."""
    reset_timeout: float = Field(default=600.0, gt=0, le=_LONGEST_WAIT)
    """Seconds for an environment to start, after which its episode has failed."""
    step_timeout: float = Field(default=120.0, gt=0, le=_LONGEST_WAIT)
    """The same for a turn."""
    image_size: tuple[int, int] | None = None
    """`[height, width]`. Unset: that of the largest image at start-up."""
    max_failure_rate: float = Field(default=0.5, ge=0, le=1)
    """Stop if a larger share of a batch's environments fail."""

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: str | None) -> str | None:
        return check_server_url(url)

    @field_validator("image_size")
    @classmethod
    def _check_size(cls, size: tuple[int, int] | None) -> tuple[int, int] | None:
        if size is not None and not all(4 <= side <= 4096 for side in size):
            raise ValueError(f"should be [height, width], each 4 to 4096; got {list(size)}")
        return size


class NamedEnv(Settings):
    name: str = Field(min_length=1)
    """`module:Class`, an entry point's name, `gymnax`, `gymnasium`, `remote`, or a
    benchmark task."""
    config: dict[str, JsonValue] = Field(default={}, repr=False)  # It may hold a token.
    """The keys that its constructor is given. They are text, and a dot in one makes a group."""

    @field_validator("name")
    @classmethod
    def _spell_plainly(cls, name: str) -> str:
        return plain_name(name)

    @field_validator("config", mode="before")
    @classmethod
    def _accept_empty_heading(cls, config: Any) -> Any:
        return {} if config is None else config

    @model_validator(mode="after")
    def _check_client(self) -> Self:
        if self.name == "remote":
            ClientConfig.among(self.config)
        return self

    @field_serializer("config")
    def _without_secret(self, config: dict[str, JsonValue]) -> dict[str, JsonValue]:
        """A config is written to the run folder and sent to trackers."""
        return {k: v for k, v in config.items() if (self.name, k.lower()) != ("remote", "token")}


class HostEnvConfig(NamedEnv):
    prompt_format: str | None = None
    """The reply format that it asks for, if it is one of ours."""
    answers: tuple[str, ...] = ()
    """The only answers that `rollout.constrained` allows, and those of a random player."""

    @field_validator("answers")
    @classmethod
    def _check_answers(cls, answers: tuple[str, ...]) -> tuple[str, ...]:
        if any(not answer.strip() or "<" in answer for answer in answers):
            raise ValueError("an answer can be neither blank nor hold a '<'")
        return answers
