"""Defaults that depend on the model, the estimator, or the files on this machine.

A preset or a built-in recipe is written for one model and one estimator. With another, some of its
keys are replaced. A key that the user set always stays, and is refused if it cannot work.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from vagen_jax.config.groups import MAX_EPISODES
from vagen_jax.config.methods import WITH_GROUPS
from vagen_jax.config.schema import Config
from vagen_jax.envs_host.dataset.files import digest_of_rows
from vagen_jax.envs_host.registry import plain_name
from vagen_jax.envs_host.tasks.alfworld.official import games_at_hand
from vagen_jax.envs_jax.sokoban.collection import digest_of
from vagen_jax.errors import InputError
from vagen_jax.models.loading import hub
from vagen_jax.models.loading.dimensions import shipped_dimensions
from vagen_jax.models.loading.settings import NANO, RANDOM, ModelSettings
from vagen_jax.models.loading.spec import ModelSpec
from vagen_jax.rollout.formats import DESCRIPTIONS, format_named
from vagen_jax.rollout.text.prompts import SECTION_HINTS
from vagen_jax.rollout.text.reserved import THINK_TAGS, reserved_tags, tags_to_write

Keys = Mapping[str, Any]
"""Config values by dotted key, such as `{"train.steps": 100}`. They are not validated yet."""

# Nano has never seen EnvRL's tasks. At the paper's 0.2 their gradient is 25 times the policy's.
ENVRL_FOR_NANO = {
    "envrl.state_prediction_coef": 0.01,
    "envrl.inverse_dynamics_coef": 0.01,
    "envrl.history": 0,
}
# GSPO's are its paper's. CISPO's ratio is capped at 5, as TRL advises.
_KEYS_OF_LOSSES: dict[str, Keys] = {
    "gspo": {
        "algorithm.clip": 3e-4,
        "algorithm.clip_high": 4e-4,
        "algorithm.loss_mean": "sequence",
    },
    "cispo": {"algorithm.clip_high": 4.0},
}
_FOLLOW_A_SWITCH = {
    "algorithm.loss": tuple(_KEYS_OF_LOSSES["gspo"]),
    "train.staleness": ("algorithm.importance_cap",),
}
_IMITATION = "self_imitation.coef"
# Self-imitation ignores rewards and advantages, so it would hide a change of method. The other keys
# ask for a model, a driver or a style of reply with which it may not work.
_WITHOUT_IMITATION = (
    *("algorithm.estimator", "algorithm.loss", "algorithm.clip_high"),
    *("algorithm.section_weights", "rewards.", "filter.", "envrl.", "distill."),
    *("judge.kind", "judge.state_estimation_reward", "judge.transition_modeling_reward"),
    *("control.shuffle_rewards", "model.name", "env.name", "host.", "data.", "cold_start.data"),
)
_LR, _CRITIC_LR = "train.learning_rate", "train.critic_learning_rate"
_HEAD_SCALE, _COLD_START_LR = "train.value_head_lr_scale", "cold_start.learning_rate"
_TUNED = (
    *(_LR, _CRITIC_LR, _HEAD_SCALE, _COLD_START_LR),
    *("train.patch_embed_lr_scale", "train.optimiser", "cold_start.optimiser"),
)
# A pretrained model's hidden states are large, so a value head that learns faster overshoots.
_HEAD_LR, _MAX_HEAD_SCALE = 1e-5, 10.0


class _LearningRates(NamedTuple):
    """AdamW's peak learning rates for one kind of training."""

    kind: str
    policy: float
    separate_critic: float
    cold_start: float


_FROM_SCRATCH = _LearningRates("random weights", 5e-4, 5e-4, 2e-3)
_FULL = _LearningRates("pretrained weights that are trained in full", 1e-6, 1e-5, 1e-5)
_LORA = _LearningRates("LoRA", 1e-5, 1e-4, 1e-4)


class RecipeSection(NamedTuple):
    """A recipe's general keys, or those that it has for one preset."""

    keys: Keys
    context: Keys  # These say which model the section was written for.


def without_outdated(stored: Keys, overrides: Keys) -> dict[str, Any]:
    """Returns a run's stored keys, less those that only suited a switch which is now overridden."""
    switched = (
        key for key in _FOLLOW_A_SWITCH if overrides.get(key, stored.get(key)) != stored.get(key)
    )
    outdated = {key for switch in switched for key in _FOLLOW_A_SWITCH[switch]}
    return {key: value for key, value in stored.items() if key not in outdated}


def without_unused(keys: Keys, user_keys: Keys) -> tuple[dict[str, Any], list[str]]:
    """Returns the keys without the defaults that this model or method has no use for, and notes."""
    rival = keys.get(_IMITATION) and _rival_of_self_imitation(user_keys)
    only_distils = keys.get("distill.teacher") and not keys.get("distill.with_reward")
    is_unused = {
        "model.critic": only_distils or str(keys.get("algorithm.estimator")).lower() in WITH_GROUPS,
        "train.critic_warmup_steps": only_distils,
        "model.quantize": not keys.get("model.lora_rank"),
        "model.words": keys.get("model.name", NANO) != NANO,
        _IMITATION: bool(rival),
    }
    kept = {key: value for key, value in keys.items() if key in user_keys or not is_unused.get(key)}
    note = f"note: self-imitation is off, since you set {rival}; {_IMITATION} turns it on"
    return kept, [note] if rival else []


def _rival_of_self_imitation(user_keys: Keys) -> str | None:
    """Names a key of the user's that turns a recipe's self-imitation off, if there is one."""
    if any(key.startswith("self_imitation.") for key in user_keys):
        return None
    return next((key for key in user_keys if key.startswith(_WITHOUT_IMITATION)), None)


def adapted_to_model(
    config: Config, keys: Keys, preset: Keys, recipe: Sequence[RecipeSection], user_keys: Keys
) -> tuple[dict[str, Any], list[str]]:
    """Returns `keys` with defaults that suit the model, and a note on each that was replaced.

    `config` was parsed from `keys`. `recipe` is empty unless the recipe is a built-in one.
    """
    adapted, notes = dict(keys), []
    rates = _rates_for(keys)
    if config.model.name.startswith(RANDOM):
        # It stands in for the real model in timings, so it has to take the same steps.
        adapted.setdefault(_COLD_START_LR, rates.cold_start)
    else:
        tuned = _optimiser_keys(config, rates, preset, recipe, user_keys)
        adapted = {key: value for key, value in keys.items() if key not in _TUNED} | tuned
        changed = [
            key for key in _TUNED if key in keys and key in tuned and keys[key] != tuned[key]
        ]
        if changed:
            values = " ".join(f"{key}={tuned[key]:g}" for key in changed)
            notes.append(f"note: to suit {rates.kind}, {values}")

    if config.env.name == "dataset" and "val.episodes" not in user_keys and not config.data.val:
        adapted["val.episodes"] = MAX_EPISODES  # Every held-out row.

    usual = dict(_KEYS_OF_LOSSES.get(config.algorithm.loss, {}))
    if config.algorithm.loss == "gspo" and "algorithm.clip" in user_keys:
        del usual["algorithm.clip_high"]  # It then follows the user's.
    adapted |= {key: value for key, value in usual.items() if key not in user_keys}

    if config.envrl.enabled and config.model.name == NANO:
        adapted = ENVRL_FOR_NANO | adapted

    if config.model.name == NANO and "model.words" not in user_keys:
        adapted["model.words"] = [*config.model.words, *_new_tags(config.prompt_format)]

    # The presets' models can write the recipes' formats, so their files need not be fetched here.
    if "model.name" in user_keys and "env.prompt_format" not in user_keys:
        name = config.env.prompt_format
        reply_format = format_named(name)
        tags = set(tags_to_write(reply_format, config.rollout.asks_for_thought))
        if THINK_TAGS & tags and _reserves_think_tags(config.model):
            nearest = "free_wm" if any(map(reply_format.has, DESCRIPTIONS)) else "answer"
            if nearest != name:
                adapted["env.prompt_format"] = nearest
                notes.append(
                    "note: this model keeps <think> for its chat template, so env.prompt_format "
                    f"is {nearest}, not {name}"
                )
    return adapted, notes


def pinned_keys(env_name: str, env_keys: Keys, has_games: bool) -> dict[str, Any]:
    """Returns keys that record which of this machine's files an environment will play.

    The config stores them, so that a run cannot change its levels when it resumes. `has_games`
    says that ALFWorld's games are chosen elsewhere, as by a server.
    """
    if plain_name(env_name) == "alfworld" and not has_games:
        return {"games": env_keys.get("games") or games_at_hand()}
    if plain_name(env_name) == "sokoban" and isinstance(levels := env_keys.get("levels"), str):
        return {"levels_digest": env_keys.get("levels_digest") or digest_of(levels)}
    if plain_name(env_name) == "dataset" and isinstance(path := env_keys.get("path"), str):
        return {"digest": digest} if (digest := digest_of_rows(path)) else {}
    return {}


def _new_tags(name: str | None) -> list[str]:
    """Returns a format's runs of tags if nano's tokenizer lacks them, to be one token each."""
    if name is None or not name.startswith(("<", "...", "perception")):
        return []
    return re.findall(r"(?:<[^>]+>)+", format_named(name).write(dict.fromkeys(SECTION_HINTS, " ")))


def _rates_for(keys: Keys) -> _LearningRates:
    name = keys.get("model.name", NANO)
    if name == NANO or name.startswith(RANDOM):
        return _FROM_SCRATCH
    return _LORA if keys.get("model.lora_rank") else _FULL


def _optimiser_keys(
    config: Config,
    rates: _LearningRates,
    preset: Keys,
    recipe: Sequence[RecipeSection],
    user_keys: Keys,
) -> dict[str, Any]:
    """Returns the optimiser keys that were tuned for this kind of training, with gaps filled."""
    has_other_critic = (
        _CRITIC_LR in preset
        and not config.algorithm.uses_groups
        and config.model.critic != preset["model.critic"]
    )
    preset_suits = _rates_for(preset) == rates and not has_other_critic
    sources = [preset] if preset_suits else []
    sources += [section.keys for section in recipe if _rates_for(section.context) == rates]
    tuned = {key: each[key] for each in (*sources, user_keys) for key in _TUNED if key in each}
    tuned.setdefault(_COLD_START_LR, rates.cold_start)
    if preset_suits:
        return tuned

    is_separate = config.model.critic == "separate"
    tuned.setdefault(_LR, rates.policy)
    tuned.setdefault(_CRITIC_LR, rates.separate_critic if is_separate else _HEAD_LR)
    # The value head belongs to the critic if that is separate, and otherwise to the policy.
    owners_lr = (is_separate and tuned[_CRITIC_LR]) or tuned[_LR]
    scale = 1.0
    if rates != _FROM_SCRATCH and owners_lr:
        scale = min(float(f"{_HEAD_LR / owners_lr:.3g}"), _MAX_HEAD_SCALE)
    return {_HEAD_SCALE: scale} | tuned


def _reserves_think_tags(model: ModelSettings) -> bool:
    """Returns whether `<think>` belongs to the model's chat template, as it does from Qwen3 on."""
    name = model.name.removeprefix(RANDOM)
    if name == NANO:
        return False
    if dimensions := shipped_dimensions(name):  # A plan for these needs no network.
        return dimensions["model_type"].startswith("qwen3")
    try:
        tokenizer = ModelSpec.load(hub.locate(name, model.revision, hub.SMALL_FILES)).tokenizer
    except InputError:  # Whatever goes on to open the model reports this.
        return False
    return bool(THINK_TAGS & reserved_tags(tokenizer))
