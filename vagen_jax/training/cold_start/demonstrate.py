"""`vagen-jax demonstrate`: the solver's won episodes, as chats that a cold start can learn."""

import json
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from vagen_jax.config.schema import Config
from vagen_jax.envs_jax import build
from vagen_jax.envs_jax.game import Game
from vagen_jax.envs_jax.levels.batches import check_levels_exist, generate_levels
from vagen_jax.errors import InputError, TrainingError, listed
from vagen_jax.judge.games import facts_of
from vagen_jax.rollout.expert import Expert, ExpertTurn
from vagen_jax.rollout.harness import earlier_turns_shown
from vagen_jax.rollout.host.protocol import IMAGE
from vagen_jax.rollout.record.history import draw, game_view
from vagen_jax.rollout.sampling.keys import Phase, episode_seeds
from vagen_jax.rollout.text import prompts
from vagen_jax.runs.files import check_writable, write_atomically
from vagen_jax.training.cold_start.chat_file import image_part
from vagen_jax.training.cold_start.chat_records import CHAT_VERSION
from vagen_jax.training.cold_start.teacher import Teacher

MAX_EPISODES = 100_000
_EPISODES_AT_ONCE = 256


def demonstrate(config: Config, episodes: int, out: Path) -> str:
    """Writes the chats to `out`, and returns a line on what was written and what was discarded."""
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
    describe = partial(facts_of(env).describe, per_kind=config.cold_start.objects_per_kind)
    expert, lines, discarded = Expert(env, config.game.max_steps, describe), [], Counter[str]()
    for first in range(0, episodes, _EPISODES_AT_ONCE):
        chunk = seeds[first : first + _EPISODES_AT_ONCE]
        played = expert.play(generate_levels(env, "train", chunk), chunk, config.rollout.max_turns)
        won = [turns for turns in played if turns[-1].wins]
        discarded += {"not won within rollout.max_turns": len(chunk) - len(won)}
        for turns in teacher(won) if teacher else won:
            if isinstance(turns, str):
                discarded[turns] += 1
                continue
            for messages in _chats(config, env, turns):
                record = {"version": CHAT_VERSION, "labels": source, "messages": messages}
                lines.append(json.dumps(record) + "\n")
        if not lines:  # So that a teacher who cannot do it is not paid for the rest.
            raise TrainingError(
                f"none of the first {len(chunk)} episodes is usable ({listed(discarded)})"
            )
    write_atomically(out, "".join(lines))
    report = f"wrote {episodes - discarded.total()} episodes to {out}, {source}"
    return f"{report}; discarded {discarded.total()} ({listed(discarded)})" if discarded else report


def _chats(config: Config, env: Game, turns: list[ExpertTurn]) -> Iterator[list[dict[str, Any]]]:
    """Yields the whole episode, or under `no_concat` each turn with the context that it has."""
    prompt = prompts.system_prompt(env, config.rollout.prompt, facts_of(env).describe)
    system, messages = {"role": "system", "content": prompt}, list[dict[str, Any]]()
    for number, turn in enumerate(turns):
        shown: Any = game_view(env, turn.state, number, False, config.rollout.prompt).text
        before, image, after = shown.partition(IMAGE)
        if image:
            frame = np.asarray(draw(env, turn.state))
            shown = [{"type": "text", "text": before}, image_part(frame)]
            shown += [{"type": "text", "text": after}] * bool(after)
        reply = {"role": "assistant", "content": "".join(turn.reply(env))}
        messages += [{"role": "user", "content": shown}, reply]
        if config.harness.name == "no_concat":
            context = messages[-2 * (earlier_turns_shown(config.harness, number) + 1) : -1]
            unweighted = (m | {"weight": 0} if m["role"] == "assistant" else m for m in context)
            yield [system, *unweighted, reply]
    if config.harness.name != "no_concat":
        yield [system, *messages]
