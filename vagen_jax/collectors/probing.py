"""Starts each of a run's environments once, and builds a dialogue that suits what they show."""

import math
from collections.abc import Sequence
from dataclasses import replace

import jax

from vagen_jax.collectors.tasks import Source, TaskSampler
from vagen_jax.config.data import MAX_ROWS, EnvConfig
from vagen_jax.config.schema import Config
from vagen_jax.envs_host.adapters import for_openenv
from vagen_jax.envs_host.workers.pool import Pool
from vagen_jax.envs_jax import build
from vagen_jax.envs_jax.settings import GameConfig
from vagen_jax.errors import InputError
from vagen_jax.models.loading.spec import ModelSpec
from vagen_jax.rollout.formats import ActionGrammar
from vagen_jax.rollout.host.dialogue import HostDialogue
from vagen_jax.rollout.host.protocol import Failure, Opening, Outcome, Task
from vagen_jax.rollout.rules import action_grammar
from vagen_jax.rollout.text import chat
from vagen_jax.runtime.progress import say

_TRIES = 3  # One bad seed should not keep a run from starting.


def probe(pool: Pool, sources: Sequence[Source]) -> list[tuple[Task, Opening]]:
    """Returns a first observation from each source, at one of its own seeds or of training's."""
    usual = range(MAX_ROWS, MAX_ROWS + _TRIES)
    return [
        _first_opening(pool, task, seeds)
        if seeds
        else _first_opening(pool, task._replace(split="train"), usual)
        for _, task, seeds, _ in sources
    ]


def with_split_size(pool: Pool, tasks: TaskSampler, source: Source) -> Source:
    """Asks a validation source how many different tasks it has, at a seed that it will be given."""
    if isinstance(source.env, GameConfig):
        return source
    _, opening = _first_opening(pool, source.task, tasks.validation_seeds(source, _TRIES))
    return with_size_of(source, opening)


def with_size_of(source: Source, opening: Opening) -> Source:
    size = int(opening.info.get("split_size", 0))
    return source._replace(size=size if size > 0 else None)


def max_open(config: Config, openings: Sequence[tuple[Task, Opening]]) -> int:
    """Counts the episodes that may be open at once, on all hosts. OpenEnv servers have a limit."""
    most = config.host.max_open * jax.process_count()
    wanted = min(most, config.train.batch_size)
    for task in {str(task.config): task for task, _ in openings if task.name == "openenv"}.values():
        if (room := for_openenv.capacity(task.config, wanted)) < wanted:
            most = wanted = room
            say(
                f"warning: the OpenEnv servers play a batch's episodes {room} at a time, which is "
                "slow; start them with a higher max_concurrent_envs"
            )
    return most


def trial_rewards(pool: Pool, openings: Sequence[tuple[Task, Opening]]) -> dict[str, float]:
    """Returns what one step pays in each adapter, to know what a skipped turn would have cost."""
    rewards = {}
    for task, opening in {pair[0].source: pair for pair in openings}.values():
        if isinstance(reply := opening.info.get("trial_reply"), str):
            pool.reset([task])
            if isinstance(outcome := pool.step({0: reply})[0], Outcome):
                rewards[task.source] = outcome.reward
            pool.finish()
    return rewards


def frame_shape_for(
    config: Config, openings: Sequence[tuple[Task, Opening]]
) -> tuple[int, int] | None:
    """Returns the size of a usual image of the run, or None if none is shown."""
    shown = (each.system.images + each.observation.images for _, each in openings)
    shapes = [(image.shape[0], image.shape[1]) for images in shown for image in images]
    return config.host.image_size or max(shapes, key=math.prod, default=None)


def dialogue_for(
    config: Config, model: ModelSpec, openings: Sequence[tuple[Task, Opening]]
) -> HostDialogue:
    """Builds the dialogue of these environments, or raises if the config asks the impossible."""
    frame_shape = frame_shape_for(config, openings)
    if frame_shape is not None and model.config.vision is None:
        raise InputError(
            f"a {model.config.family} model reads only text, and an environment shows images; "
            "have it show text, or name a vision-language model"
        )
    grammars, format_name = list(map(_actions, config.envs)), config.prompt_format
    distinct = {each and replace(each, names=tuple(sorted(each.names))) for each in grammars}
    is_one = len(distinct) == 1
    actions = grammars[0] if is_one and format_name else None
    budget = config.rollout.max_reply_tokens
    is_shorter = any((task.max_reply_tokens or budget) < budget for task, _ in openings)
    if config.rollout.has_grammar and (format_name is None or not is_one or is_shorter):
        is_asked = config.rollout.constrained
        key, off = ("constrained", "false") if is_asked else ("thinking_token_budget", "null")
        raise InputError(
            f"rollout.{key} needs one reply format, one set of answers and one reply length "
            f"for all environments; set env.prompt_format, or rollout.{key}={off}"
        )
    if (
        format_name is None
        and any(env.prompt_format for env in config.envs)
        and chat.thinks(model, config.rollout)
    ):
        raise InputError(
            "a thought cannot be kept from environments whose reply formats differ; give them one "
            "prompt_format, or set rollout.thinking=false"
        )
    games = [build(env) for env in config.envs if isinstance(env, GameConfig)]
    return HostDialogue(
        model,
        config.rollout,
        config.harness,
        openings,
        format_name,
        actions,
        frame_shape,
        config.control.blank_frames,
        env=games[0] if games and format_name else None,
        max_pixels=None if config.host.image_size else config.host.max_pixels,
    )


def _first_opening(pool: Pool, task: Task, seeds: Sequence[int]) -> tuple[Task, Opening]:
    for seed in seeds[:_TRIES]:
        task = task._replace(seed=seed)
        if task.name == "remote":  # A wrong address should not take minutes to show.
            task = task._replace(config={"retries": 1, **task.config})
        [opening] = pool.reset([task])
        pool.finish()
        if not isinstance(opening, Failure):
            return task, opening
        cause = opening.in_full
    raise InputError(f"the environment {task.source} cannot start: {cause}")


def _actions(env: EnvConfig) -> ActionGrammar | None:
    if isinstance(env, GameConfig):
        return action_grammar(build(env))
    return ActionGrammar(env.answers, ",", 1, verbatim=True) if env.answers else None
