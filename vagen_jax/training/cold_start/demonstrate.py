"""`vagen-jax demonstrate`: the solver's won episodes, as chats that a cold start can learn."""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import UInt32

from vagen_jax.config.schema import Config
from vagen_jax.envs_jax import build
from vagen_jax.envs_jax.game import Game, State, look
from vagen_jax.envs_jax.levels.batches import check_levels_exist, draw_levels
from vagen_jax.errors import InputError, TrainingError, listed
from vagen_jax.judge.subjects import facts_of
from vagen_jax.rollout.device.expert import plan_episodes
from vagen_jax.rollout.device.strategies import SolveWithin
from vagen_jax.rollout.replies.writing import write_reply
from vagen_jax.rollout.sampling.keys import Phase, episode_seeds
from vagen_jax.rollout.text import prompts
from vagen_jax.runs.files import check_writable, write_atomically
from vagen_jax.training.cold_start.chat_file import image_part
from vagen_jax.training.cold_start.chat_records import CHAT_VERSION
from vagen_jax.training.cold_start.teacher import Teacher, Thought, Turn

MAX_EPISODES = 100_000
_EPISODES_AT_ONCE = 256


class _Episode(NamedTuple):
    states: list[State]  # One more than its turns.
    actions: list[list[str]]
    by_rule: list[Thought]


def demonstrate(config: Config, episodes: int, out: Path) -> str:
    """Returns a line on what was written and what was discarded."""
    if not 1 <= episodes <= MAX_EPISODES:
        raise InputError(f"--episodes should be from 1 to {MAX_EPISODES}")
    if out.exists():
        raise InputError(f"{out} exists already; use another --out")
    check_writable("--out", out)
    env = build(config.game)
    check_levels_exist(env, "train")
    teacher = Teacher(config, env) if config.teacher.model else None
    source = f"model-labelled by {config.teacher.model}" if teacher else "by rule"
    seeds = episode_seeds(config.seed, Phase.COLD_START, 0, episodes)
    lines, discarded = [], Counter[str]()
    for first in range(0, episodes, _EPISODES_AT_ONCE):
        chunk = seeds[first : first + _EPISODES_AT_ONCE]
        won = _won_episodes(config, env, chunk)
        discarded += {"not won within rollout.max_turns": len(chunk) - len(won)}
        labels = teacher([_turns(env, e) for e in won]) if teacher else [e.by_rule for e in won]
        for episode, thoughts in zip(won, labels, strict=True):
            if isinstance(thoughts, str):
                discarded[thoughts] += 1
                continue
            for messages in _chats(config, env, episode, thoughts):
                record = {"version": CHAT_VERSION, "labels": source, "messages": messages}
                lines.append(json.dumps(record) + "\n")
        if not lines:  # So that a teacher who cannot do it is not paid for the rest.
            raise TrainingError(
                f"none of the first {len(chunk)} episodes is usable ({listed(discarded)})"
            )
    write_atomically(out, "".join(lines))
    report = f"wrote {episodes - discarded.total()} episodes to {out}, {source}"
    return f"{report}; discarded {discarded.total()} ({listed(discarded)})" if discarded else report


def _won_episodes(
    config: Config, env: Game, seeds: UInt32[np.ndarray, "episode 2"]
) -> list[_Episode]:
    levels, solver = draw_levels(env, "train", seeds), SolveWithin(config.game.max_steps)
    planned = plan_episodes(env, config.rollout.max_turns, solver, levels, seeds)
    is_won = np.asarray(jax.vmap(jax.vmap(env.is_won))(planned[0]))[:, -1]
    states, actions, tags = jax.device_get(planned)

    def episode(index: int) -> _Episode:
        turns = int((env.choices(actions)[index, :, 0] >= 0).sum())
        return _Episode(
            [jax.tree.map(lambda leaf, t=t: leaf[index, t], states) for t in range(turns + 1)],
            list(map(env.write_actions, actions[index, :turns])),
            list(map(Thought, tags[index, :turns].tolist())),
        )

    return list(map(episode, np.flatnonzero(is_won).tolist()))


def _turns(env: Game, episode: _Episode) -> list[Turn]:
    actions = map(env.config.action_sep.join, episode.actions)
    return list(
        map(Turn, map(env.to_text if env.legend else env.render_text, episode.states), actions)
    )


def _chats(
    config: Config, env: Game, episode: _Episode, thoughts: list[Thought]
) -> Iterator[list[dict[str, Any]]]:
    """The whole episode, or under `no_concat` each turn with the context that it would have."""
    prompt = prompts.system_prompt(env, config.rollout.prompt, facts_of(env).describe)
    system = {"role": "system", "content": prompt}
    reminder = prompts.after_observation(env, config.rollout.prompt)
    described = [
        facts_of(env).describe(s, config.cold_start.objects_per_kind) for s in episode.states
    ]
    messages: list[dict[str, Any]] = []
    for turn, (actions, thought) in enumerate(zip(episode.actions, thoughts, strict=True)):
        caption, _, frame = jax.device_get(look(env, episode.states[turn]))
        shown: Any = prompts.observation(caption, turn + 1, turn, idled=False).text()
        if frame is None:
            shown += reminder
        else:
            shown = [{"type": "text", "text": shown}, image_part(frame)]
            shown += [{"type": "text", "text": reminder}] * bool(reminder)
        reply = "".join(write_reply(env, described[turn], actions, described[turn + 1], *thought))
        messages += [{"role": "user", "content": shown}, {"role": "assistant", "content": reply}]
        if config.harness.name == "no_concat":
            *context, taught = messages[-2 * (config.harness.window + 1) :]
            unweighted = (m | {"weight": 0} if m["role"] == "assistant" else m for m in context)
            yield [system, *unweighted, taught]
    if config.harness.name != "no_concat":
        yield [system, *messages]
