"""Episodes as JSON lines, for people and tools to read."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool

from vagen_jax.rollout.dialogue import Dialogue
from vagen_jax.rollout.trajectory import Stop
from vagen_jax.training.rewards import Judged

EPISODE_VERSION = 1


def episode_lines(dialogue: Dialogue, judged: Judged) -> str:
    records = (_episode(dialogue, judged, index) for index in range(len(judged.f1)))
    return "".join(json.dumps(record) + "\n" for record in records)


def read_successes(file: Path) -> Bool[np.ndarray, " episode"]:
    """Empty if the log is gone."""
    lines = file.read_text(encoding="utf-8").splitlines() if file.is_file() else []
    return np.array([json.loads(line)["success"] for line in lines], bool)


def _episode(dialogue: Dialogue, judged: Judged, episode: int) -> dict[str, Any]:
    trajectory = judged.trajectory
    turns = int(trajectory.played[episode].sum())
    return {
        "version": EPISODE_VERSION,
        "episode": episode,
        "success": bool(trajectory.success[episode]),
        "stop": Stop(int(trajectory.stop[episode])).name.lower(),
        "turns": [_turn(dialogue, judged, episode, turn) for turn in range(turns)],
        "final_board": dialogue.env.to_text(trajectory.state_at(episode, turns)),
    }


def _turn(dialogue: Dialogue, judged: Judged, episode: int, turn: int) -> dict[str, Any]:
    trajectory, env, at = judged.trajectory, dialogue.env, (episode, turn)
    f1, scores = (
        [None if np.isnan(score) else round(float(score), 6) for score in each[at]]
        for each in (judged.f1, judged.scores)
    )
    rewards = trajectory.rewards.components
    return {
        "board": env.to_text(trajectory.state_at(*at)),
        "summary": dialogue.summary_text(trajectory, *at),
        "reply": dialogue.reply_text(trajectory, *at),
        "format_valid": bool(trajectory.format_valid[at]),
        "cut_off": bool(trajectory.cut_off[at]),
        "actions": [env.action_names[action] for action in trajectory.actions[at] if action >= 0],
        "state_estimation_f1": f1[0],
        "transition_modeling_f1": f1[1],
        "state_estimation_score": scores[0],
        "transition_modeling_score": scores[1],
        "judge_failed": bool(judged.missing[at].any()),
        "rewards": {name: round(float(component[at]), 6) for name, component in rewards.items()},
    }
