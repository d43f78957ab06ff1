"""The whole config, and what follows from its keys."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from pydantic import Field, PrivateAttr, SerializeAsAny, field_validator, model_validator

from vagen_jax.config.data import DataConfig, EnvConfig, as_game
from vagen_jax.config.groups import (
    ApiConfig,
    ColdStartConfig,
    ControlConfig,
    HubConfig,
    MeshConfig,
    RuntimeConfig,
    TeacherConfig,
    TensorBoardConfig,
    TrainConfig,
    ValConfig,
    WandbConfig,
)
from vagen_jax.config.methods import (
    AlgorithmConfig,
    DistillConfig,
    EnvRLConfig,
    FilterConfig,
    RewardsConfig,
    SelfImitationConfig,
    check_import_paths,
)
from vagen_jax.config.rules import check_groups_agree
from vagen_jax.config.versions import CONFIG_VERSION, upgraded
from vagen_jax.config.yaml_files import flatten, nest
from vagen_jax.envs_host.registry import BENCHMARK_TASKS, TRUSTED_KEYS, plain_name, short_name
from vagen_jax.envs_host.settings import HostConfig, HostEnvConfig
from vagen_jax.envs_jax import ENVIRONMENTS, config_class
from vagen_jax.envs_jax.settings import GameConfig
from vagen_jax.errors import InputError
from vagen_jax.inputs.settings import Settings
from vagen_jax.judge.settings import JudgeConfig
from vagen_jax.models.loading.settings import NANO, RANDOM, ModelSettings
from vagen_jax.rollout.settings import HarnessConfig, RolloutConfig


@dataclass(frozen=True)
class Provenance:
    """What a config's values do not say about the command that made it.

    It is not stored, and configs that differ only in this are equal.
    """

    chosen: frozenset[str] | None = field(default=None, compare=False)
    """The keys that the user set. None stands for all of them."""
    in_version_1: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, compare=False)
    """By group, the keys to which the same command gave other values in version 1."""


class Config(Settings):
    """All the settings of a run, validated and frozen. `load_config` makes one.

    Each dotted key of `docs/keys.md` is an attribute, so `train.steps` is `config.train.steps`.
    Every value has its type and range, and the groups agree with each other. What depends on the
    model's files or on the devices is checked when a run starts.

    Assigning to a key raises. For other values, call `load_config` again with more overrides, so
    that they are checked and the defaults that depend on them follow.

    Configs with the same values are equal. `model_dump(mode="json")` gives what a run stores as
    `config.yaml`, from which `load_config` makes the same config again.

    Example:
        >>> from vagen_jax import load_config
        >>> config = load_config("frozenlake", "algorithm.estimator=grpo", preset="cpu")
        >>> config.env.name, config.group_size
        ('frozenlake', 8)
    """

    version: int = CONFIG_VERSION
    """The config format's version. A file of version 1 keeps the meaning that it had."""
    preset: str = "cpu"
    """The preset to use when `--preset` is `auto`. A run's `config.yaml` records it."""
    seed: int = Field(default=0, ge=0, lt=2**63)
    """Decides the first weights, the training levels and all sampling. Validation levels do not
    depend on it."""
    env: SerializeAsAny[EnvConfig] = Field(default={}, validate_default=True)
    data: DataConfig = DataConfig()
    host: HostConfig = HostConfig()
    model: ModelSettings = ModelSettings()
    rollout: RolloutConfig = RolloutConfig()
    harness: HarnessConfig = HarnessConfig()
    judge: JudgeConfig = JudgeConfig()
    algorithm: AlgorithmConfig = AlgorithmConfig()
    rewards: RewardsConfig = RewardsConfig()
    filter: FilterConfig = FilterConfig()
    envrl: EnvRLConfig = EnvRLConfig()
    self_imitation: SelfImitationConfig = SelfImitationConfig()
    distill: DistillConfig = DistillConfig()
    cold_start: ColdStartConfig = ColdStartConfig()
    teacher: TeacherConfig = TeacherConfig()
    api: ApiConfig = ApiConfig()
    train: TrainConfig = TrainConfig()
    val: ValConfig = ValConfig()
    mesh: MeshConfig = MeshConfig()
    runtime: RuntimeConfig = RuntimeConfig()
    wandb: WandbConfig = WandbConfig()
    tensorboard: TensorBoardConfig = TensorBoardConfig()
    hub: HubConfig = HubConfig()
    control: ControlConfig = ControlConfig()
    metrics: tuple[str, ...] = ()
    """Your own metrics, as import paths."""

    _provenance: Provenance = PrivateAttr(default_factory=Provenance)

    @property
    def envs(self) -> list[EnvConfig]:
        """The config of every environment that the run plays, training's first."""
        train, val = (
            [e.env_config(self.env) for e in own] for own in (self.data.train, self.data.val)
        )
        return list(map(self.as_played, (train or [self.env]) + val))

    def as_played(self, env: EnvConfig) -> EnvConfig:
        """Returns an environment's config, as a game's if it is a gymnax one that may be that."""
        return as_game(env) if self.host.compile_gymnax and not self.host.url else env

    @property
    def title(self) -> str:
        """The names of the run's environments, joined by `+`."""
        return "+".join(dict.fromkeys(short_name(env.name) for env in self.envs))

    @property
    def game(self) -> GameConfig:
        """The config of the run's JAX game. Raises InputError for any other environment."""
        if not isinstance(game := self.as_played(self.env), GameConfig):
            raise InputError(
                f"this needs a built-in game ({', '.join(ENVIRONMENTS)}) or a compiled gymnax one, "
                f"and env.name is {self.title}"
            )
        return game

    @property
    def prompt_format(self) -> str | None:
        """The reply format's name, or None unless all environments are known to share one."""
        formats = {env.prompt_format for env in self.envs}
        return formats.pop() if len(formats) == 1 else None

    @property
    def outside_environments(self) -> list[str]:
        """The code, files and servers, other than our own, that its episodes would reach."""
        names = [env.name for env in self.envs if env.name not in (*ENVIRONMENTS, *BENCHMARK_TASKS)]
        names += [
            f"{key}={env.config[key]}"
            for env in self.envs
            for key in TRUSTED_KEYS.get(env.name, ())
            if isinstance(env, HostEnvConfig) and env.config.get(key)
        ]
        return list(dict.fromkeys(filter(None, [*names, *self.tools, self.host.url])))

    @property
    def tools(self) -> list[str]:
        """The import paths of the tools that any of its environments offers."""
        return [path for env in self.envs if isinstance(env, HostEnvConfig) for path in env.tools]

    @property
    def needs_host_driver(self) -> bool:
        """Whether the environments must be stepped from Python, outside the compiled program."""
        is_asked = self.host.enabled or self.host.url or self.data != DataConfig()
        return bool(is_asked) or not isinstance(self.as_played(self.env), GameConfig)

    @property
    def recomputes_logprobs(self) -> bool:
        """Whether old log-probs come from a forward pass of the learner, not from the sampler."""
        asked, is_stale = self.train.recompute_logprobs, self.train.staleness > 0
        return (self.model.dtype != "float32" or is_stale) if asked is None else asked

    @property
    def scores_each_minibatch(self) -> bool:
        """Whether old log-probs are computed again, in the very rows that each update packs.

        In bfloat16 other rows round otherwise, by more than GSPO's bounds.
        """
        is_narrow = self.model.dtype != "float32"
        return self.algorithm.loss == "gspo" and is_narrow and self.recomputes_logprobs

    @property
    def kl_is_in_loss(self) -> bool:
        """Whether the KL is a term of the loss. It must be where no reward is learnt from."""
        return self.algorithm.kl_is_in_loss or self.distill.is_alone

    @property
    def has_frozen_weights(self) -> bool:
        """Whether there is a base under LoRA, a reference, a teacher or a judge on a mesh."""
        frozen = self.model.lora_rank, self.algorithm.kl_coef, self.distill.teacher
        return any(frozen) or self.judge.kind == "mesh"

    @property
    def baseline_passes(self) -> int:
        """The number of forward passes over a batch before its updates.

        There is at most one each for old log-probs, the reference policy, and a critic's values.
        """
        needs_values = self.model.critic == "separate" or self.algorithm.estimator == "gae"
        return self.recomputes_logprobs + (self.algorithm.kl_coef > 0) + needs_values

    @property
    def group_size(self) -> int:
        """The number of episodes in a batch that share a level."""
        needs_groups = self.algorithm.uses_groups or self.filter.name is not None
        needs_groups |= self.filter.dynamic_sampling
        return self.algorithm.group_size or (8 if needs_groups else 1)

    @property
    def update_size(self) -> int:
        """The most episodes in an update, with each of self-imitation's examples counted as one."""
        return self.train.largest_minibatch * (1 + self.self_imitation.examples_per_episode)

    @property
    def import_paths(self) -> list[str]:
        """The `module:function` paths of all the user's own functions."""
        names: tuple[str, ...] = (
            self.algorithm.estimator,
            self.algorithm.loss,
            self.filter.name or "",
        )
        names += *self.rewards.rules, *self.metrics
        return [name for name in names if ":" in name]

    def changed(self, **groups: Mapping[str, Any]) -> Self:
        """Returns a copy with some keys of these groups replaced. Nothing is checked again."""
        new = {name: getattr(self, name).model_copy(update=keys) for name, keys in groups.items()}
        return self.model_copy(update=new)

    @property
    def provenance(self) -> Provenance:
        return self._provenance

    def with_provenance(self, provenance: Provenance) -> Self:
        """Returns a copy that has this record of the command that made it."""
        copy = self.model_copy()
        copy._provenance = provenance
        return copy

    def is_left_to_default(self, key: str) -> bool:
        """Returns whether the user set this dotted key neither in an override nor in a file."""
        return self._provenance.chosen is not None and key not in self._provenance.chosen

    def with_defaults_of_version_1(self) -> Self:
        """Returns the config that the same command gave in version 1."""
        return self.changed(**self._provenance.in_version_1)

    @model_validator(mode="before")
    @classmethod
    def _upgrade_and_choose_the_prompt(cls, values: dict[str, Any]) -> dict[str, Any]:
        if values.get("version") == 1:
            values = nest(upgraded(dict(flatten(values))))
        model, rollout = values.get("model", {}), values.get("rollout", {})
        if isinstance(model, dict) and isinstance(rollout, dict):
            is_nano = str(model.get("name", NANO)).removeprefix(RANDOM) == NANO
            usual = {"prompt": "short" if is_nano else "full", "merged_tags": not is_nano}
            unset = {key: value for key, value in usual.items() if rollout.get(key) is None}
            values = values | {"rollout": rollout | unset}
        return values

    @model_validator(mode="after")
    def _check_groups_agree(self) -> Self:
        check_groups_agree(self)
        return self

    @field_validator("metrics")
    @classmethod
    def _check_metrics(cls, paths: tuple[str, ...]) -> tuple[str, ...]:
        return check_import_paths("metrics", paths)

    @field_validator("version")
    @classmethod
    def _check_version(cls, version: int) -> int:
        if version != CONFIG_VERSION:
            raise ValueError(
                f"this release reads config version 1 or {CONFIG_VERSION}, not {version}"
            )
        return version

    @field_validator("env", mode="before")
    @classmethod
    def _parse_env(cls, values: Any) -> EnvConfig:
        if not isinstance(values, dict):
            raise InputError("env: should be a group of keys, such as env.name=sokoban")
        name = plain_name(str(values.get("name", "sokoban")))
        if name not in ENVIRONMENTS:
            ours = {key for game in ENVIRONMENTS.values() for key in game.config_type.model_fields}
            for key in sorted(values.keys() & ours - HostEnvConfig.model_fields.keys()):
                raise InputError(
                    f"env.{key} is a key of the built-in games, and env.name is {name}; write a "
                    "config file of its own, with its constructor's keys under env.config"
                )
            return HostEnvConfig.parse(values, prefix="env.")
        unknown = values.keys() - config_class(name).model_fields.keys()
        for other, environment in ENVIRONMENTS.items():
            for key in sorted(unknown & environment.config_type.model_fields.keys()):
                raise InputError(
                    f"env.{key} is a key of {other}, and env.name is {name}; to play {name}, "
                    f"start from --config {name}"
                )
        return config_class(name).parse(values | {"name": name}, prefix="env.")

    @classmethod
    def dotted_keys(cls, prefix: str = "") -> Iterator[str]:
        yield from super().dotted_keys(prefix)
        yield from HostEnvConfig.dotted_keys(f"{prefix}env.")
        for environment in ENVIRONMENTS.values():
            yield from environment.config_type.dotted_keys(f"{prefix}env.")
