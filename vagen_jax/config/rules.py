"""The rules that hold between a config's groups of keys."""

from typing import TYPE_CHECKING

from vagen_jax.config.methods import FILTERS
from vagen_jax.envs_jax.outside.settings import GymnaxConfig
from vagen_jax.errors import InputError
from vagen_jax.rollout.formats import META, Notation, format_named

if TYPE_CHECKING:
    from vagen_jax.config.schema import Config


def check_groups_agree(config: "Config") -> None:
    """Raises InputError for keys that are each valid, and make no sense together."""
    _check_entries(config)
    _check_group_size(config)
    _check_has_use(config)
    _check_pairings(config)


def _check_entries(config: "Config") -> None:
    for key, entries in (("data.train", config.data.train), ("data.val", config.data.val)):
        for number, entry in enumerate(entries, start=1):
            try:
                format_named(entry.env_config(config.env).prompt_format)
            except InputError as error:
                raise InputError(f"{key}, entry {number}: {error}") from None
    if config.host.url and len({env.name for env in config.envs} - {"remote"}) > 1:
        raise InputError(
            "host.url is one server, which plays one environment; in the data files, make "
            "each a RemoteEnv with base_urls of its own"
        )


def _check_group_size(config: "Config") -> None:
    algorithm, size = config.algorithm, config.group_size
    compares = {
        algorithm.estimator: algorithm.uses_groups,
        config.filter.name: config.filter.name in FILTERS,
        "dynamic sampling": config.filter.dynamic_sampling,
    }
    for name in (name for name, is_on in compares.items() if is_on and size == 1):
        raise InputError(
            f"{name} compares the episodes of a group, and in a group of one there is nothing "
            "to compare; set algorithm.group_size to 2 or more"
        )
    if config.train.batch_size % size:
        raise InputError(
            f"train.batch_size={config.train.batch_size} must be a multiple of "
            f"algorithm.group_size={size}"
        )


def _check_has_use(config: "Config") -> None:
    method = "distillation without distill.with_reward" * config.distill.is_alone
    method = method or config.algorithm.estimator * config.algorithm.uses_groups
    if method and config.model.critic == "separate":
        raise InputError(f"{method} needs no critic; set model.critic=value_head")
    if method and config.train.critic_warmup_steps:
        raise InputError(f"{method} has no critic to warm up; set train.critic_warmup_steps=0")
    if config.model.quantize and not config.has_frozen_weights:
        raise InputError(
            "model.quantize is for frozen weights, and this run has none; set model.lora_rank"
        )
    if config.mesh.rollout_devices and not config.train.staleness:
        raise InputError(
            "with mesh.rollout_devices, the sampler and the learner would wait for each other; "
            "set train.staleness=1"
        )


def _check_pairings(config: "Config") -> None:
    estimator, name = config.algorithm.estimator, config.prompt_format
    if estimator == "gae" and config.harness.name != "concat":
        raise InputError(
            "gae runs over the observations of one conversation, and the "
            f"{config.harness.name} harness has several; use masked_gae, or harness.name=concat"
        )
    if config.tools and config.rollout.has_grammar:
        raise InputError(
            "a grammar would forbid every tool call; set rollout.constrained=false, and no "
            "rollout.thinking_token_budget"
        )
    if config.tools and config.rollout.max_turns == 1:
        raise InputError("a reply that calls tools takes a turn; raise rollout.max_turns")
    if config.env.name == "dataset" and "split" in getattr(config.env, "config", ()):
        raise InputError(
            "env.config.split would give validation the same rows as training; write "
            "env.config.path=PATH@SPLIT"
        )
    if config.self_imitation.coef and config.needs_host_driver:
        raise InputError(
            "self-imitation plays a built-in game's true states again, and the host driver "
            "does not have them; set self_imitation.coef=0"
        )
    if config.self_imitation.coef and config.control.shuffle_rewards:
        raise InputError(
            "self-imitation would still learn from the wins that control.shuffle_rewards "
            "hides; set self_imitation.coef=0"
        )
    if config.distill.teacher is not None and config.control.shuffle_rewards:
        raise InputError("control.shuffle_rewards is no control where a teacher still teaches")
    reply_format = format_named(name)
    is_outside = any(isinstance(env, GymnaxConfig) for env in config.envs)
    if is_outside and reply_format.notation is not Notation.NATURAL:
        raise InputError(f"a gymnax environment describes itself in words, unlike '{name}'")
    if not reply_format.has(META.tag) and (
        estimator == "grpo_mr" or any(config.rewards.meta_reasoning_rewards(estimator))
    ):
        raise InputError(
            f"grpo_mr and the rewards for reasoning need RLVMR's tags, which the '{name}' "
            "format lacks; set env.prompt_format to rlvmr or rlvmr_wm"
        )
    sections = [segment.section for segment in reply_format.segments()]
    if not any(map(config.algorithm.section_weights.of, sections)):
        raise InputError(f"algorithm.section_weights leave nothing of a '{name}' reply to learn")
