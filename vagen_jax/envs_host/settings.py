"""The config keys of the host driver, and of an environment that is not a built-in game."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, field_serializer, field_validator, model_validator
from pydantic.functional_validators import AfterValidator

from vagen_jax.envs_host.registry import plain_name
from vagen_jax.envs_host.remote.settings import ClientConfig, check_server_url
from vagen_jax.inputs.settings import Settings

_LONGEST_WAIT = 7 * 86_400.0


class HostConfig(Settings):
    """The `host` keys, which say how Python and remote environments are run."""

    enabled: bool = False
    """Whether a built-in game also plays under the host driver."""
    url: Annotated[str | None, AfterValidator(check_server_url)] = None
    """The URL of a `serve-env` server on which to play the environments."""
    isolation: Literal["auto", "process", "thread"] = "auto"
    """Whether each episode runs in a process or a thread. `auto` gives threads to the built-in
    games, gymnax, WebShop, SVG and the remote client, and processes to the rest."""
    max_open: int = Field(default=128, ge=1, le=4096)
    """The most episodes that are open at a time."""
    reset_timeout: float = Field(default=600.0, gt=0, le=_LONGEST_WAIT)
    """The seconds that an environment may take to start, after which its episode has failed."""
    step_timeout: float = Field(default=120.0, gt=0, le=_LONGEST_WAIT)
    """The seconds that an environment may take for a turn, after which its episode has failed."""
    image_size: tuple[int, int] | None = None
    """The `[height, width]` to which images are scaled. Unset: that of the largest image at
    start-up."""
    max_failure_rate: float = Field(default=0.5, ge=0, le=1)
    """Training stops if a larger share of a batch's environments fail."""

    @field_validator("image_size")
    @classmethod
    def _check_size(cls, size: tuple[int, int] | None) -> tuple[int, int] | None:
        if size is not None and not all(4 <= side <= 4096 for side in size):
            raise ValueError(f"should be [height, width], each 4 to 4096; got {list(size)}")
        return size


class NamedEnv(Settings):
    """An environment's name, and the config for its constructor."""

    name: Annotated[str, Field(min_length=1), AfterValidator(plain_name)]
    """The environment: `module:Class`, an entry point's name, `gymnax`, `gymnasium`, `remote`, or
    a benchmark task."""
    config: dict[str, JsonValue] = Field(default={}, repr=False)  # It may hold a token.
    """The keys that the environment's constructor is given. They are text, and a dot in one makes a
    group."""

    @field_validator("config", mode="before")
    @classmethod
    def _accept_empty_heading(cls, config: Any) -> Any:
        return {} if config is None else config

    @model_validator(mode="after")
    def _check_client(self) -> Self:
        if self.name == "remote":
            ClientConfig.from_env_config(self.config)
        return self

    @field_serializer("config")
    def _without_secret(self, config: dict[str, JsonValue]) -> dict[str, JsonValue]:
        """Leaves out a server's token, since a config is stored and is sent to trackers."""
        return {k: v for k, v in config.items() if (self.name, k.lower()) != ("remote", "token")}


class HostEnvConfig(NamedEnv):
    """The `env` keys of an environment that is not a built-in game."""

    prompt_format: str | None = None
    """The reply format that the environment asks for, if it is a built-in one."""
    answers: tuple[str, ...] = ()
    """The only answers that `rollout.constrained` allows, and those of a random player."""

    @field_validator("answers")
    @classmethod
    def _check_answers(cls, answers: tuple[str, ...]) -> tuple[str, ...]:
        if any(not answer.strip() or "<" in answer for answer in answers):
            raise ValueError("an answer can be neither blank nor hold a '<'")
        return answers
