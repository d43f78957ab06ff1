"""Learning rates that suit a model, for when it is not the kind that a preset was tuned for."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from vagen_jax.config.schema import Config
from vagen_jax.models.loading.settings import NANO, RANDOM

Keys = Mapping[str, Any]

_RATE, _CRITIC_RATE = "train.learning_rate", "train.critic_learning_rate"
_HEAD_SCALE, _COLD_START_RATE = "train.value_head_lr_scale", "cold_start.learning_rate"
_TUNED_KEYS = (
    *(_RATE, _CRITIC_RATE, _HEAD_SCALE, _COLD_START_RATE),
    *("train.optimiser", "cold_start.optimiser"),
)
# A pretrained model's hidden states are large, so a value head that learns faster overshoots.
_HEAD_RATE, _LARGEST_HEAD_SCALE = 1e-5, 10.0


class Rates(NamedTuple):
    """Peak rates for AdamW."""

    suit: str
    policy: float
    separate_critic: float
    cold_start: float


_FROM_SCRATCH = Rates("random weights", 5e-4, 5e-4, 2e-3)
_IN_FULL = Rates("pretrained weights that are trained in full", 1e-6, 1e-5, 1e-5)
_WITH_LORA = Rates("LoRA", 1e-5, 1e-4, 1e-4)


class Layer(NamedTuple):
    """The keys of a shipped preset or recipe, or of a recipe's section for a preset."""

    keys: Keys
    context: Keys  # These say which model it was written for.


def with_suitable_rates(
    config: Config, keys: Keys, preset: Keys, recipe: Sequence[Layer], chosen: Keys
) -> tuple[dict[str, Any], str | None]:
    """Drops the shipped rates that were tuned for another kind of model, and fills the gaps.

    `config` was parsed from `keys`, and `chosen` are those of them that the user set, which
    always stay. Also returns a note if any shipped rate gave way.
    """
    rates = _rates_for(keys)
    if config.model.name.startswith(RANDOM):
        # It stands in for the real model in timings, so it has to take the same steps.
        return {_COLD_START_RATE: rates.cold_start, **keys}, None

    is_separate = config.model.critic == "separate"
    has_other_critic = (
        _CRITIC_RATE in preset
        and not config.algorithm.uses_groups
        and config.model.critic != preset["model.critic"]
    )
    preset_suits = _rates_for(preset) == rates and not has_other_critic
    sources = [preset] * preset_suits
    sources += [layer.keys for layer in recipe if _rates_for(layer.context) == rates]
    tuned = {key: each[key] for each in (*sources, chosen) for key in _TUNED_KEYS if key in each}
    tuned.setdefault(_COLD_START_RATE, rates.cold_start)
    if not preset_suits:
        tuned = _filled(tuned, rates, is_separate)

    suited = {key: value for key, value in keys.items() if key not in _TUNED_KEYS} | tuned
    changed = [
        f"{key}={tuned[key]:g}"
        for key in _TUNED_KEYS
        if key in keys and key in tuned and keys[key] != tuned[key]
    ]
    return suited, f"note: to suit {rates.suit}, {' '.join(changed)}" if changed else None


def _rates_for(keys: Keys) -> Rates:
    name = keys.get("model.name", NANO)
    if name == NANO or name.startswith(RANDOM):
        return _FROM_SCRATCH
    return _WITH_LORA if keys.get("model.lora_rank") else _IN_FULL


def _filled(tuned: Keys, rates: Rates, is_separate: bool) -> dict[str, Any]:
    critic_rate = rates.separate_critic if is_separate else _HEAD_RATE
    filled = {_RATE: rates.policy, _CRITIC_RATE: critic_rate, **tuned}
    # The head belongs to the critic if that is separate, and otherwise to the policy.
    owners_rate = (is_separate and filled[_CRITIC_RATE]) or filled[_RATE]
    scale = 1.0
    if rates != _FROM_SCRATCH and owners_rate:
        scale = min(float(f"{_HEAD_RATE / owners_rate:.3g}"), _LARGEST_HEAD_SCALE)
    return {_HEAD_SCALE: scale, **filled}
