"""Episodes as JSON lines, for people and tools to read."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from vagen_jax.errors import printable
from vagen_jax.rewards.judged import Judged
from vagen_jax.rollout.dialogue import Dialogue
from vagen_jax.rollout.host.episode import Episode
from vagen_jax.rollout.host.turns import action_of
from vagen_jax.rollout.trajectory import Stop, Trajectory
from vagen_jax.runs.logs.episode_details import with_details

EPISODE_VERSION = 1
_LARGEST_ERROR_LOG = 2**20

_Fields = tuple[dict[str, Any], list[dict[str, Any]]]  # An episode's, and each of its turns'.


def episode_records(dialogue: Dialogue, judged: Judged, detailed: int) -> list[dict[str, Any]]:
    """The first `detailed` have their frames and the like."""
    records = [_episode(dialogue, judged, index) for index in range(len(judged.f1))]
    for index, record in enumerate(records[:detailed]):
        records[index] = with_details(record, dialogue, judged.one(index))
    return records


def failure_record(dialogue: Dialogue, episode: Episode) -> dict[str, Any]:
    stop: dict[str, Any] = {"success": None, "stop": episode.stop.name.lower(), "turns": []}
    return {"version": EPISODE_VERSION, "episode": 0, **stop, **_of_hosted(dialogue, episode)[0]}


def as_lines(records: Iterable[Mapping[str, Any]]) -> str:
    return "".join(json.dumps(record) + "\n" for record in records)


def read_successes(file: Path) -> Float[np.ndarray, " episode"]:
    """1, 0, or NaN for an episode that was left out. Empty if the log is gone or damaged."""
    try:
        return np.array(
            [json.loads(line)["success"] for line in file.read_bytes().splitlines()], float
        )
    except (OSError, ValueError, TypeError, KeyError):
        return np.empty(0)


def keep_tracebacks(file: Path, episodes: Iterable[Episode]) -> None:
    """Adds the tracebacks that `file` lacks, until it has grown large."""
    failed = [episode for episode in episodes if episode.traceback]
    kept = file.read_bytes() if failed and file.exists() else b""
    for episode in failed:
        text = printable(episode.traceback).encode()
        if text not in kept and len(kept) < _LARGEST_ERROR_LOG:
            heading = printable(f"{episode.task.source}, seed {episode.task.seed}:\n")
            entry = heading.encode() + text + b"\n"
            with file.open("ab") as stream:
                stream.write(entry)
            kept += entry


def _episode(dialogue: Dialogue, judged: Judged, episode: int) -> dict[str, Any]:
    trajectory = judged.trajectory
    turns = int(trajectory.played[episode].sum())
    around, by_turn = (
        _of_game(dialogue, trajectory, episode, turns)
        if judged.episodes is None
        else _of_hosted(dialogue, judged.episodes[episode])
    )
    return {
        "version": EPISODE_VERSION,
        "episode": episode,
        "success": bool(trajectory.success[episode]) if trajectory.counted[episode] else None,
        "stop": Stop(int(trajectory.stop[episode])).name.lower(),
        "turns": [own | _turn(dialogue, judged, episode, n) for n, own in enumerate(by_turn)],
        **around,
    }


def _of_game(dialogue: Dialogue, trajectory: Trajectory, episode: int, turns: int) -> _Fields:
    env = dialogue.env
    assert env is not None
    boards = [env.to_text(trajectory.state_at(episode, turn)) for turn in range(turns + 1)]
    moves = map(env.write_actions, trajectory.whole_actions[episode])
    by_turn = [{"board": board, "actions": next(moves)} for board in boards[:-1]]
    return {"final_board": boards[-1]}, by_turn


def _of_hosted(dialogue: Dialogue, episode: Episode) -> _Fields:
    around = {
        "source": episode.task.source,
        "seed": episode.task.seed,
        "error": episode.failure,
        **({"traceback": episode.traceback} if episode.traceback else {}),
        "final_observation": episode.views[-1].text if episode.views else None,
    }
    return around, [
        {"observation": view.text, "action": action_of(dialogue, episode, turn)}
        for turn, view in enumerate(episode.views[:-1])
    ]


def _turn(dialogue: Dialogue, judged: Judged, episode: int, turn: int) -> dict[str, Any]:
    trajectory, at = judged.trajectory, (episode, turn)
    f1, scores = (
        [None if np.isnan(score) else round(float(score), 6) for score in each[at]]
        for each in (judged.f1, judged.scores)
    )
    rewards = trajectory.rewards.components
    return {
        "summary": dialogue.summary_text(trajectory, *at),
        "reply": dialogue.reply_text(trajectory, *at),
        "format_valid": bool(trajectory.format_valid[at]),
        "cut_off": bool(trajectory.cut_off[at]),
        "state_estimation_f1": f1[0],
        "transition_modeling_f1": f1[1],
        "state_estimation_score": scores[0],
        "transition_modeling_score": scores[1],
        "judge_failed": bool(judged.missing[at].any()),
        "rewards": {name: round(float(component[at]), 6) for name, component in rewards.items()},
    }
