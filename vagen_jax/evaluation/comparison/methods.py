"""The methods that can be compared, each as changes to a recipe that trains VAGEN-Full."""

import json
from typing import NamedTuple

from vagen_jax.config.defaults import ENVRL_FOR_NANO
from vagen_jax.config.resolve import resolve
from vagen_jax.config.schema import Config
from vagen_jax.config.yaml_files import flatten
from vagen_jax.errors import InputError

USUAL_RECIPE = "sokoban"
_SHORTER = ("train.steps=100", "train.decay_steps=100")  # For the usual recipe, which saturates.
_NO_JUDGE = "judge.kind=none"
# With lam = 1 no intermediate value is read, and masking would change nothing.
_MASKED = ("algorithm.estimator=masked_gae", "algorithm.lam=0.99")
_BASE = (_NO_JUDGE, *_MASKED)
# Plain GAE runs over one conversation, whatever the recipe's harness.
_UNMASKED = (*_BASE, "algorithm.estimator=gae", "harness.name=concat")
_GRPO = (_NO_JUDGE, "algorithm.estimator=grpo")
_ENVRL = ("envrl.enabled=true", *(f"{key}={value}" for key, value in ENVRL_FOR_NANO.items()))
# Nano's thoughts are a fixed word, and with the paper's equal weights it gains less.
_RLVMR = ("algorithm.step_weight=0.25",)
_IMITATION_COEF = 4.0  # For a recipe that sets none.


class Method(NamedTuple):
    """A method's name in the table, and how it departs from the recipe."""

    title: str
    keys: tuple[str, ...] = ()
    has_own_returns: bool = False  # Then its critic needs a cold start of its own.
    recipe: str | None = None  # Its own, if it has another reply format.
    imitates: bool = False


METHODS = {
    "unmasked": Method("Unmasked PPO", _UNMASKED, has_own_returns=True),
    "base": Method("VAGEN-Base", _BASE, has_own_returns=True),
    "rewards": Method("Base + world-model rewards", _MASKED, has_own_returns=True),
    "bi_level": Method("Base + Bi-Level GAE", (_NO_JUDGE,), has_own_returns=True),
    "full": Method("VAGEN-Full"),
    "imitation": Method("Full + self-imitation", imitates=True),
    "grpo": Method("GRPO", _GRPO),
    "gigpo": Method("GiGPO", (_NO_JUDGE, "algorithm.estimator=gigpo")),
    "envrl": Method("GRPO + EnvRL", (*_GRPO, *_ENVRL)),
    "rlvmr": Method("RLVMR", _RLVMR, recipe="sokoban_rlvmr"),
}
PUBLISHED = ("unmasked", "base", "full", "grpo", "gigpo", "envrl", "rlvmr")


def keys_of(method: Method, recipe: str, preset: str) -> list[str]:
    """Returns the overrides that train a method on a recipe's task."""
    plain, usual = (resolve(name, preset)[0] for name in (recipe, USUAL_RECIPE))
    if plain.algorithm.estimator != "bi_level_gae" or plain.judge.kind == "none":
        raise InputError(
            f"the methods are changes to VAGEN-Full, so {recipe} needs "
            "algorithm.estimator=bi_level_gae and a judge"
        )
    keys = list(_SHORTER) if recipe == USUAL_RECIPE else []
    if method.recipe is not None:
        keys += _task_keys(plain, usual)
    coef = (plain.self_imitation.coef or _IMITATION_COEF) * method.imitates
    if plain.self_imitation.coef and not coef:  # Its smaller minibatches suit no other method.
        keys.append(f"train.minibatch_size={usual.train.minibatch_size}")
    return [*keys, f"self_imitation.coef={coef}", *method.keys]


def _task_keys(config: Config, usual: Config) -> list[str]:
    """Returns how a config departs from the usual one, less its format and its cold start."""
    if config.env.name != "sokoban":
        raise InputError("RLVMR is set up only for Sokoban; pick other methods with --only")
    ours, theirs = (dict(flatten(each.model_dump(mode="json"))) for each in (config, usual))
    kept = ("env.prompt_format", "cold_start.steps", "cold_start.first_turn_share")
    changed = (key for key in ours if ours[key] != theirs.get(key) and key not in kept)
    return [f"{key}={json.dumps(ours[key])}" for key in changed]
