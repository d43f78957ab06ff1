"""Writes episodes as JSON lines, for people and tools to read."""

import codecs
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from vagen_jax.inputs.pictures import data_url, png
from vagen_jax.judge import judges
from vagen_jax.judge.games import facts_of
from vagen_jax.rewards.judging import descriptions
from vagen_jax.rollout.formats import DESCRIPTIONS
from vagen_jax.rollout.host.history import HostHistory
from vagen_jax.rollout.record.batch import Batch
from vagen_jax.rollout.record.episode import frames_seen
from vagen_jax.rollout.trajectory import Stop

EPISODE_VERSION = 1


def episode_records(batch: Batch, detailed: int) -> list[dict[str, Any]]:
    """Returns a record of each scored episode. The first `detailed` have frames and the like."""
    records = [_episode(batch, index) for index in range(len(batch))]
    for index, record in enumerate(records[:detailed]):
        if record["turns"]:
            _add_details(record, batch.select([index]))
    return records


def failure_record(history: HostHistory) -> dict[str, Any]:
    """Returns the record of an episode in a batch of which nothing could be scored."""
    outcome: dict[str, Any] = {"success": None, "stop": history.stop.name.lower(), "turns": []}
    return {"version": EPISODE_VERSION, "episode": 0, **outcome, **history.log_fields()[0]}


def judgement_lines(batch: Batch, first: int = 0) -> str:
    """Returns the judge's log of a batch. `first` is the number of its first episode."""
    assert batch.verdicts is not None
    asked = batch.verdicts.asked
    places = (
        {"episode": first + episode, "turn": turn, "section": DESCRIPTIONS[index]}
        for episode, turn, index in np.argwhere(asked).tolist()
    )
    return judges.judgement_lines(zip(places, batch.verdicts.judgements[asked], strict=True))


def as_lines(records: Iterable[Mapping[str, Any]]) -> str:
    """Returns records as the text of a JSON Lines file."""
    return "".join(json.dumps(record) + "\n" for record in records)


def read_successes(file: Path) -> Float[np.ndarray, " episode"]:
    """Reads 1, 0, or NaN for one left out, of each episode. A damaged log gives nothing."""
    try:
        return np.array(
            [json.loads(line)["success"] for line in file.read_bytes().splitlines()], float
        )
    except (OSError, ValueError, TypeError, KeyError):
        return np.empty(0)


def _episode(batch: Batch, episode: int) -> dict[str, Any]:
    trajectory, (in_all, by_turn) = batch.trajectory, batch.histories[episode].log_fields()
    return {
        "version": EPISODE_VERSION,
        "episode": episode,
        "success": bool(trajectory.success[episode]) if trajectory.counted[episode] else None,
        "stop": Stop(int(trajectory.stop[episode])).name.lower(),
        "turns": [own | _turn(batch, episode, turn) for turn, own in enumerate(by_turn)],
        **in_all,
    }


def _turn(batch: Batch, episode: int, turn: int) -> dict[str, Any]:
    trajectory, verdicts, at = batch.trajectory, batch.verdicts, (episode, turn)
    assert verdicts is not None
    f1, scores = (
        [None if np.isnan(score) else round(float(score), 6) for score in each[at]]
        for each in (verdicts.f1, verdicts.scores)
    )
    rewards = trajectory.rewards.components
    return {
        "summary": batch.dialogue.summary_text(trajectory, *at),
        "reply": batch.dialogue.reply_text(trajectory, *at),
        "format_valid": bool(trajectory.format_valid[at]),
        "cut_off": bool(trajectory.cut_off[at]),
        "state_estimation_f1": f1[0],
        "transition_modeling_f1": f1[1],
        "state_estimation_score": scores[0],
        "transition_modeling_score": scores[1],
        "judge_failed": bool(verdicts.missing[at].any()),
        "rewards": {name: round(float(component[at]), 6) for name, component in rewards.items()},
    }


def _add_details(record: dict[str, Any], batch: Batch) -> None:
    """Adds frames, verdicts and advantages to the record of a batch's only episode."""
    dialogue, [history], turns = batch.dialogue, batch.histories, record["turns"]
    *frames, last = (
        [data_url(png(frame)) for frame in frames_seen(dialogue, history, number)]
        for number in range(len(turns) + 1)
    )
    record |= {"final_frames": last, "system": history.system.text}
    for number, turn in enumerate(turns):
        turn |= {"frames": frames[number], "descriptions": []}
        if batch.targets is not None:
            turn["tokens"] = _tokens(batch, batch.targets.advantages, number)
    for place, case in descriptions(batch).items():
        assert dialogue.env is not None
        assert batch.verdicts is not None
        entry: dict[str, Any] = {"section": DESCRIPTIONS[place[2]], "text": case.text}
        if (judgement := batch.verdicts.judgements[place]) is not None:
            _, answer, score = judgement
            entry |= {"verdict": answer.failure if score is None else answer.text, "score": score}
        entry["truth"] = facts_of(dialogue.env).in_words(case.truth)
        entry["f1"] = round(float(batch.verdicts.f1[place]), 6)
        turns[place[1]]["descriptions"].append(entry)


def _tokens(batch: Batch, advantages: Any, turn: int) -> list[list[Any]]:
    """Lists each token's text, its advantage, and whether the policy chose it."""
    trajectory, decoder = batch.trajectory, codecs.getincrementaldecoder("utf-8")("replace")
    arrays = trajectory.generated.ids, advantages, trajectory.loss_mask
    is_there = np.asarray(trajectory.advantage_mask)[0, turn]
    ids, advantages, chosen = (np.asarray(each)[0, turn][is_there].tolist() for each in arrays)
    # A character that spans tokens goes with its last. The stop token has no text at all.
    pieces = [batch.dialogue.vocabulary.token_bytes[id_] for id_ in ids]
    pairs = zip(pieces, [*pieces[1:], b""], strict=False)
    texts = [decoder.decode(own, final=not after) if own else None for own, after in pairs]
    rounded = [round(each, 4) if np.isfinite(each) else None for each in advantages]
    return [list(token) for token in zip(texts, rounded, chosen, strict=True)]
