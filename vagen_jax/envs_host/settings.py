"""The config keys of the host driver, and of an environment that is not a built-in game."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, field_serializer, field_validator, model_validator
from pydantic.functional_validators import AfterValidator

from vagen_jax.envs_host.registry import BUILT_IN, plain_name
from vagen_jax.envs_host.remote.settings import ClientConfig, OpenEnvConfig, check_server_url
from vagen_jax.errors import InputError
from vagen_jax.inputs import plugins
from vagen_jax.inputs.settings import Settings, sections_as_text

_LONGEST_WAIT = 7 * 86_400.0


class HostConfig(Settings):
    """The `host` keys, which say how Python and remote environments are run."""

    enabled: bool = False
    """Whether a built-in game, or a gymnax one, plays under the host driver all the same."""
    compile_gymnax: bool = True
    """Whether a gymnax environment is played as a game if it can be. Otherwise the host driver puts
    it into words, as it does a Gymnasium one."""
    url: Annotated[str | None, AfterValidator(check_server_url)] = None
    """The URL of a `serve-env` server on which to play the environments."""
    isolation: Literal["auto", "process", "thread"] = "auto"
    """Whether each episode runs in a process or a thread. `auto` gives threads to the built-in
    games, gymnax, data sets, WebShop, SVG and the clients of servers, and processes to the rest."""
    max_open: int = Field(default=128, ge=1, le=4096)
    """The most episodes that are open at a time."""
    reset_timeout: float = Field(default=600.0, gt=0, le=_LONGEST_WAIT)
    """The seconds that an environment may take to start, after which its episode has failed."""
    step_timeout: float = Field(default=120.0, gt=0, le=_LONGEST_WAIT)
    """The seconds that an environment may take for a turn, after which its episode has failed."""
    tool_timeout: float = Field(default=30.0, gt=0, le=_LONGEST_WAIT)
    """The seconds that a reply's tool calls may take, up to half of a turn's. The model is told of
    a call that takes longer."""
    max_pixels: int | None = Field(default=2**20, ge=32**2, le=2**24)
    """Each image has the size that the model's processor gives it, but no more pixels than this.
    With null, all are fitted into the size of the largest at start-up."""
    image_size: tuple[int, int] | None = None
    """A `[height, width]` into which every image is fitted, in place of its own size."""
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
    """The environment: `module:Class`, an entry point's name, `gymnax`, `gymnasium`, `dataset`,
    `openenv`, `remote`, or a benchmark task."""
    config: dict[str, JsonValue] = Field(default={}, repr=False)  # It may hold a token.
    """The keys that the environment's constructor is given. They are text, and a dot in one makes a
    group."""

    @field_validator("config", mode="before")
    @classmethod
    def _accept_empty_heading(cls, config: Any) -> Any:
        return {} if config is None else config

    @property
    def tools(self) -> tuple[str, ...]:
        """The import paths under `config.tools`. Anything else there is the environment's own."""
        listed = self.config.get("tools")
        paths = [listed] if isinstance(listed, str) else listed if isinstance(listed, list) else []
        are_paths = all(isinstance(each, str) and plugins.is_import_path(each) for each in paths)
        return tuple(map(str, paths)) if are_paths else ()

    @property
    def own_config(self) -> dict[str, JsonValue]:
        """The keys for the environment's constructor."""
        is_ours = self.tools or (self.name in BUILT_IN and not self.config.get("tools"))
        return {key: value for key, value in self.config.items() if key != "tools" or not is_ours}

    @model_validator(mode="after")
    def _check_config(self) -> Self:
        if self.name in BUILT_IN and self.name != "remote" and "tools" in self.own_config:
            raise InputError(
                "env.config.tools should list import paths, as in [vagen_jax.tools:calculator]"
            )
        if self.name == "remote":
            ClientConfig.from_env_config(self.config)
        if self.name == "openenv":
            OpenEnvConfig.parse(self.own_config, prefix="env.config.")
        return self

    @field_serializer("config")
    def _without_secret(self, config: dict[str, JsonValue]) -> dict[str, JsonValue]:
        """Leaves out a server's token, since a config is stored and is sent to trackers."""
        return {k: v for k, v in config.items() if (self.name, k.lower()) != ("remote", "token")}


class HostEnvConfig(NamedEnv):
    """The `env` keys of an environment that is not a built-in game."""

    prompt_format: str | None = None
    """The reply format that the environment asks for: a name, or a list of sections."""
    answers: tuple[str, ...] = ()
    """The only answers that `rollout.constrained` allows, and those of a random player."""

    _accept_sections = field_validator("prompt_format", mode="before")(sections_as_text)

    @field_validator("answers")
    @classmethod
    def _check_answers(cls, answers: tuple[str, ...]) -> tuple[str, ...]:
        if any(not answer.strip() or "<" in answer for answer in answers):
            raise ValueError("an answer can be neither blank nor hold a '<'")
        return answers
