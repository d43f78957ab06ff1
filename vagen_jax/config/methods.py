"""The config keys that choose a way of training."""

import math
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from vagen_jax import plugins
from vagen_jax.errors import InputError
from vagen_jax.rollout.settings import SectionWeights
from vagen_jax.settings import Settings

WITH_CRITIC = ("gae", "masked_gae", "bi_level_gae", "turn_gae", "mixed_gae")
WITH_GROUPS = ("grpo", "gigpo", "grpo_mr")
FILTERS = ("reward_variance", "reward_variance_top_p")


class AlgorithmConfig(Settings):
    estimator: str = "bi_level_gae"
    gamma: float = Field(default=1.0, ge=0, le=1)
    lam: float = Field(default=1.0, ge=0, le=1)
    gamma_turn: float = Field(default=0.95, ge=0, le=1)
    lam_turn: float = Field(default=1.0, ge=0, le=1)
    mix: float = Field(default=0.75, ge=0, le=1)
    group_size: int | None = Field(default=None, ge=1)
    divide_by_std: bool = True
    step_weight: float = Field(default=1.0, ge=0)
    as_released: bool = False
    clip: float = Field(default=0.2, gt=0)
    dual_clip: float | None = Field(default=None, gt=1)
    value_clip: float = Field(default=0.5, gt=0)
    value_coef: float = Field(default=1.0, ge=0)
    entropy_coef: float = Field(default=0.001, ge=0)
    kl_coef: float = Field(default=0.0, ge=0)
    kl_in: Literal["reward", "loss"] = "reward"
    section_weights: SectionWeights = SectionWeights()
    pay_unplayed_turns: bool = True

    @property
    def uses_groups(self) -> bool:
        """Rather than a critic."""
        return self.estimator in WITH_GROUPS

    @property
    def kl_is_in_loss(self) -> bool:
        """Standardising a group of equal rewards would blow a penalty up, however small."""
        return self.kl_in == "loss" or self.uses_groups

    @field_validator("estimator")
    @classmethod
    def _check_estimator(cls, name: str) -> str:
        return plugins.check_name("algorithm.estimator", name, WITH_CRITIC + WITH_GROUPS)

    @model_validator(mode="after")
    def _check_pairings(self) -> Self:
        if self.estimator == "mixed_gae" and self.gamma != 1:
            raise InputError("mixed_gae discounts only between turns, so algorithm.gamma must be 1")
        if self.dual_clip is not None and self.dual_clip <= 1 + self.clip:
            raise InputError("algorithm.dual_clip must be above 1 + algorithm.clip")
        return self


class RewardsConfig(Settings):
    """A reward that is not set takes its estimator's default."""

    format_penalty: float | None = Field(default=None, ge=0)
    planning: float | None = Field(default=None, ge=0)
    explore: float | None = Field(default=None, ge=0)
    reflection: float | None = Field(default=None, ge=0)
    rules: tuple[str, ...] = ()

    def penalty(self, estimator: str) -> float:
        usual = 0.1 if estimator in ("gigpo", "grpo_mr") else 0.0
        return usual if self.format_penalty is None else self.format_penalty

    def for_tags(self, estimator: str) -> list[float]:
        given = self.planning, self.explore, self.reflection
        return [float(estimator == "grpo_mr" if each is None else each) for each in given]

    @field_validator("rules")
    @classmethod
    def _check_rules(cls, paths: tuple[str, ...]) -> tuple[str, ...]:
        return check_import_paths("rewards.rules", paths)


class FilterConfig(Settings):
    name: str | None = None
    top_k: float = Field(default=0.2, gt=0, le=1)
    top_p: float = Field(default=0.9, gt=0, le=1)

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str | None) -> str | None:
        return None if name is None else plugins.check_name("filter.name", name, FILTERS)


class EnvRLConfig(Settings):
    enabled: bool = False
    state_prediction_coef: float = Field(default=0.2, ge=0)
    inverse_dynamics_coef: float = Field(default=0.2, ge=0)
    decay: Literal["cosine", "linear", "constant"] = "cosine"
    decay_steps: int = Field(default=150, ge=1)
    history: int = Field(default=2, ge=0)

    def coefs(self, step: int) -> tuple[float, float]:
        done = min(step / self.decay_steps, 1.0)
        shares = {"cosine": (1 + math.cos(math.pi * done)) / 2, "linear": 1 - done, "constant": 1.0}
        share = shares[self.decay] * self.enabled
        return self.state_prediction_coef * share, self.inverse_dynamics_coef * share


def check_import_paths(key: str, paths: tuple[str, ...]) -> tuple[str, ...]:
    names = [plugins.short_name(plugins.check_name(key, path)) for path in paths]
    if len(set(names)) < len(names):
        raise InputError(f"{key}: two functions have one name, under which both would be logged")
    return paths
