"""The config keys that choose a way of training."""

import math
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from vagen_jax.errors import InputError
from vagen_jax.inputs import plugins
from vagen_jax.inputs.settings import Settings
from vagen_jax.rollout.settings import SectionWeights

WITH_CRITIC = ("gae", "masked_gae", "bi_level_gae", "turn_gae", "mixed_gae")
WITH_GROUPS = ("grpo", "rloo", "gigpo", "grpo_mr")
LOSSES = ("ppo", "gspo", "cispo")
FILTERS = ("reward_variance", "reward_variance_top_p")


class AlgorithmConfig(Settings):
    """The advantage estimator and the terms of the loss."""

    estimator: str = "bi_level_gae"
    """The advantage estimator: `bi_level_gae`, `gae`, `masked_gae`, `turn_gae`, `mixed_gae`,
    `grpo`, `rloo`, `gigpo`, `grpo_mr`, or an import path."""
    gamma: float = Field(default=1.0, ge=0, le=1)
    """The discount from token to token."""
    lam: float = Field(default=1.0, ge=0, le=1)
    """GAE's λ from token to token."""
    gamma_turn: float = Field(default=0.95, ge=0, le=1)
    """The discount from turn to turn."""
    lam_turn: float = Field(default=1.0, ge=0, le=1)
    """GAE's λ from turn to turn."""
    mix: float = Field(default=0.75, ge=0, le=1)
    """`mixed_gae`: the share of the pass that discounts."""
    group_size: int | None = Field(default=None, ge=1)
    """Episodes that share a level. It must divide `train.batch_size`. Unset: 8 if groups are used,
    else 1."""
    divide_by_std: bool = True
    """Divide a group's advantages by its standard deviation. Otherwise only the mean is
    subtracted, as it always is by `rloo`."""
    step_weight: float = Field(default=1.0, ge=0)
    """`gigpo`, `grpo_mr`: the weight of a turn's own advantage."""
    as_released: bool = False
    """`gigpo`, `grpo_mr`: follow the authors' code where it departs from the paper."""
    loss: str = "ppo"
    """The policy's loss: `ppo`, `gspo`, `cispo`, or an import path."""
    loss_mean: Literal["token", "sequence", "constant"] = "token"
    """Average that loss and the KL over tokens; over each reply and then over replies; or over the
    tokens that the episodes could have had. `gspo` makes the default `sequence`."""
    clip: float = Field(default=0.2, gt=0)
    """How far the probability ratio may move from 1. `gspo` makes the default 0.0003."""
    clip_high: float | None = Field(default=None, gt=0)
    """How far it may rise, such as DAPO's 0.28. Unset: `algorithm.clip`. `gspo` makes the default
    0.0004, and `cispo` 4."""
    importance_cap: float | None = Field(default=2.0, ge=1)
    """The most that a token is weighed up for a gap between sampler and learner. With null, no gap
    is corrected."""
    dual_clip: float | None = Field(default=None, gt=1)
    """A bound on the ratio where the advantage is negative, such as 3."""
    value_clip: float = Field(default=0.5, gt=0)
    """The bound on a value's change within a step."""
    value_coef: float = Field(default=1.0, ge=0)
    """Weight of the value loss."""
    entropy_coef: float = Field(default=0.001, ge=0)
    """Weight of the entropy bonus."""
    kl_coef: float = Field(default=0.0, ge=0)
    """Weight of the KL to the policy of step 0. At 0 no reference is kept or run."""
    kl_in: Literal["reward", "loss"] = "reward"
    """Where the KL is charged. Groups always take `loss`."""
    section_weights: SectionWeights = SectionWeights()
    pay_unplayed_turns: bool = True
    """A win earns the full shaping of the turns it did not need."""

    @property
    def uses_groups(self) -> bool:
        """Whether the baseline comes from a group of episodes on one level, not from a critic."""
        return self.estimator in WITH_GROUPS

    @property
    def kl_is_in_loss(self) -> bool:
        """Whether the KL is a term of the loss, and not a penalty on the reward.

        With groups it always is: standardising equal rewards would blow any small penalty up.
        """
        return self.kl_in == "loss" or self.uses_groups

    @field_validator("estimator")
    @classmethod
    def _check_estimator(cls, name: str) -> str:
        return plugins.check_name("algorithm.estimator", name, WITH_CRITIC + WITH_GROUPS)

    @field_validator("loss")
    @classmethod
    def _check_loss(cls, name: str) -> str:
        return plugins.check_name("algorithm.loss", name, LOSSES)

    @model_validator(mode="after")
    def _check_pairings(self) -> Self:
        if self.estimator == "mixed_gae" and self.gamma != 1:
            raise InputError("mixed_gae discounts only between turns, so algorithm.gamma must be 1")
        if self.dual_clip is not None and self.loss == "cispo":
            raise InputError(
                "cispo caps every ratio by algorithm.clip_high, so it has no dual_clip"
            )
        if self.dual_clip is not None and self.dual_clip <= 1 + (self.clip_high or self.clip):
            key = "clip_high" if self.clip_high else "clip"
            raise InputError(f"algorithm.dual_clip must be above 1 + algorithm.{key}")
        return self


class RewardsConfig(Settings):
    """Rewards beside the environment's own. One that is not set takes its estimator's default."""

    format_penalty: float | None = Field(default=None, ge=0)
    """Charged for a malformed reply. Unset: 0.1 under `gigpo` and `grpo_mr`, else 0."""
    planning: float | None = Field(default=None, ge=0)
    """RLVMR's reward for planning. Unset: 1 under `grpo_mr`, else 0."""
    explore: float | None = Field(default=None, ge=0)
    """RLVMR's reward for exploring. Unset: 1 under `grpo_mr`, else 0."""
    reflection: float | None = Field(default=None, ge=0)
    """RLVMR's reward for reflecting. Unset: 1 under `grpo_mr`, else 0."""
    rules: tuple[str, ...] = ()
    """Your own rewards, as import paths."""

    def penalty(self, estimator: str) -> float:
        """Returns the penalty for a malformed reply under this estimator."""
        usual = 0.1 if estimator in ("gigpo", "grpo_mr") else 0.0
        return usual if self.format_penalty is None else self.format_penalty

    def meta_reasoning_rewards(self, estimator: str) -> list[float]:
        """Returns RLVMR's rewards for planning, exploring and reflecting under this estimator."""
        given = self.planning, self.explore, self.reflection
        return [float(estimator == "grpo_mr" if each is None else each) for each in given]

    @field_validator("rules")
    @classmethod
    def _check_rules(cls, paths: tuple[str, ...]) -> tuple[str, ...]:
        return check_import_paths("rewards.rules", paths)


class FilterConfig(Settings):
    """The filter that chooses which groups of episodes are learnt from."""

    name: str | None = None
    """The filter: `reward_variance`, `reward_variance_top_p`, or an import path."""
    top_k: float = Field(default=0.2, gt=0, le=1)
    """`reward_variance`: the share of groups to keep."""
    top_p: float = Field(default=0.9, gt=0, le=1)
    """`reward_variance_top_p`: the share of the variance to keep."""
    dynamic_sampling: bool = False
    """Replace the groups whose rewards are all equal, by playing further batches."""
    max_tries: int = Field(default=4, ge=1, le=256)
    """The most batches that dynamic sampling plays in a step."""

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str | None) -> str | None:
        return None if name is None else plugins.check_name("filter.name", name, FILTERS)


class EnvRLConfig(Settings):
    """EnvRL's two auxiliary losses: state prediction and inverse dynamics."""

    enabled: bool = False
    """Add EnvRL's two losses."""
    state_prediction_coef: float = Field(default=0.2, ge=0)
    """The first weight of predicting the next state. For nano the default is 0.01."""
    inverse_dynamics_coef: float = Field(default=0.2, ge=0)
    """The first weight of naming the moves between two states. For nano, 0.01 too."""
    decay: Literal["cosine", "linear", "constant"] = "cosine"
    """How the weights fall."""
    decay_steps: int = Field(default=150, ge=1)
    """The step at which they reach 0."""
    history: int = Field(default=2, ge=0)
    """Earlier turns in each example. For nano the default is 0."""

    def coefs(self, step: int) -> tuple[float, float]:
        """Returns the weights of state prediction and of inverse dynamics at this step."""
        done = min(step / self.decay_steps, 1.0)
        shares = {"cosine": (1 + math.cos(math.pi * done)) / 2, "linear": 1 - done, "constant": 1.0}
        share = shares[self.decay] * self.enabled
        return self.state_prediction_coef * share, self.inverse_dynamics_coef * share


class SelfImitationConfig(Settings):
    """Self-imitation: a supervised loss on the policy's own wins, beside PPO's."""

    coef: float = Field(default=0.0, ge=0)
    """The weight of self-imitation's loss. At 0 no examples are made."""
    examples: int = Field(default=2, ge=1, le=64)
    """Examples for each episode of a batch. An example is one turn."""

    @property
    def examples_per_episode(self) -> int:
        """The number of examples that join each episode in an update."""
        return self.examples if self.coef else 0


class DistillConfig(Settings):
    """On-policy distillation: a frozen teacher scores the tokens that the policy has sampled."""

    teacher: str | None = Field(default=None, min_length=1)
    """A run folder, a model's folder or a Hub name. It needs the policy's vocabulary."""
    coef: float = Field(default=1.0, gt=0)
    """The weight of the KL between teacher and policy."""
    top_k: int = Field(default=16, ge=0, le=256)
    """The loss is the forward KL over so many of the teacher's likeliest tokens. With 0, the
    teacher scores only the token that was sampled, and the reverse KL becomes its advantage."""
    with_reward: bool = False
    """Add the estimator's advantage. Otherwise rewards are only logged, and no critic learns."""
    state_as_text: bool = False
    """Show the teacher each state as text, where the policy sees its frame."""

    @property
    def is_alone(self) -> bool:
        """Whether the policy learns from the teacher, and not from rewards."""
        return self.teacher is not None and not self.with_reward

    @model_validator(mode="after")
    def _check_has_teacher(self) -> Self:
        for key in self.model_dump(exclude_defaults=True) if self.teacher is None else ():
            raise InputError(f"distill.{key} has no use without distill.teacher")
        return self


def check_import_paths(key: str, paths: tuple[str, ...]) -> tuple[str, ...]:
    """Returns `paths`. Raises InputError if one is no import path, or if two share a name."""
    names = [plugins.short_name(plugins.check_name(key, path)) for path in paths]
    if len(set(names)) < len(names):
        raise InputError(f"{key}: two functions have one name, under which both would be logged")
    return paths
