"""A collector whose episodes all take the same work, since no reply stops and no move ends one."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, UInt32

from vagen_jax.benchmarks.models.workload import GROUP_SIZE, LEARNING_RATE, Workload
from vagen_jax.collectors.collector import Places
from vagen_jax.collectors.device import DeviceCollector
from vagen_jax.config.schema import Config
from vagen_jax.envs_jax.frozenlake.env import FrozenLake
from vagen_jax.envs_jax.game import State
from vagen_jax.errors import InputError
from vagen_jax.rollout.device.dialogue import DeviceDialogue
from vagen_jax.rollout.replies.automaton import Parsed

_SIDE, _FRAME_PIXELS = 8, 256


class ScriptedCollector(DeviceCollector):
    """Plays FrozenLake, where the player walks along a top row that has no holes."""

    def training_levels(
        self, seeds: UInt32[np.ndarray, "episode 2"], places: Places | None = None
    ) -> State:
        def lake(seed: np.ndarray) -> State:
            cells = np.random.default_rng(seed).choice(list("FH"), (_SIDE, _SIDE))
            cells[0], cells[0, 0], cells[-1, -1] = "F", "S", "G"
            return self.dialogue.env.from_text(["".join(row) for row in cells])

        return jax.tree.map(lambda *leaves: np.stack(leaves), *map(lake, seeds))


def scripted_collector(work: Workload, estimator: str = "bi_level_gae") -> DeviceCollector:
    """Pads the system prompt to the workload's length, bans the stop token, and fixes the moves."""
    collector = ScriptedCollector.prepare(_config(work, estimator))
    spec, dialogue = collector.model.spec, collector.dialogue
    env = FrozenLake(dialogue.env.config, "train")  # Its own, since its prompt is changed below.
    filler = work.system_tokens - len(dialogue.prefix)
    if filler < 0 or spec.weights is None or spec.config.family != "idefics3":
        raise InputError("--model must be a SmolVLM or Idefics3, whose prompt fits --system-tokens")
    words = (word for word in (" and", " a", "a") if len(dialogue.vocabulary.encode(word)) == 1)
    env.goal_text = env.goal_text[:-1] + next(words) * filler + "."
    dialogue = DeviceDialogue(env, spec, collector.config.rollout)

    banned = dialogue.vocabulary.banned.copy()
    banned[dialogue.vocabulary.stop_id] = True
    dialogue.distribution = replace(dialogue.distribution, banned=banned)
    parse, (right, up) = dialogue.automaton.parse, map(env.action_names.index, ("right", "up"))

    def parse_and_overrule(ids: Array, length: Array) -> Parsed:
        # Half the replies also bump into the edge, so that rewards and gradients are not zero.
        moves = jnp.array([right, jnp.where(ids[0] % 2, up, -1)])
        return parse(ids, length)._replace(actions=moves)

    dialogue.automaton.parse = parse_and_overrule  # type: ignore[method-assign]
    return replace(collector, dialogue=dialogue)


def _config(work: Workload, estimator: str) -> Config:
    keys: dict[str, Any] = {
        "env": {
            "name": "frozenlake",
            "size": _SIDE,
            "cell_pixels": _FRAME_PIXELS // _SIDE,
            "prompt_format": "no_think",
            "max_actions_per_step": 2,
            "max_steps": 2 * work.turns + 1,
            "step_penalty": 0.1,
        },
        "model": {
            "name": work.model,
            "image_pixels": _FRAME_PIXELS,
            "freeze_tower": True,
            "freeze_projector": True,
            "light_remat": True,
        },
        "mesh": {"data": 1},
        "rollout": {
            "max_turns": work.turns,
            "max_reply_tokens": work.reply_tokens,
            "prompt": "short",  # It is filled up to the workload's length.
        },
        "judge": {"kind": "none"},
        "algorithm": {
            "estimator": estimator,
            "group_size": GROUP_SIZE if estimator == "grpo" else None,
            "kl_coef": 0.001 * (estimator != "grpo"),
        },
        "train": {
            "batch_size": work.episodes,
            "minibatch_size": work.episodes,
            "microbatch_size": work.microbatch_size,
            # Only what a group shares makes a row shorter than the widest.
            "length_buckets": 4 if estimator == "grpo" else 1,
            "learning_rate": LEARNING_RATE,
        },
    }
    return Config.parse(keys)
