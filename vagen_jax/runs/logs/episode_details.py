"""What an episode's record holds when it is to be looked at: frames, verdicts and advantages."""

import codecs
from typing import Any

import jax
import numpy as np

from vagen_jax.envs_jax.game import look
from vagen_jax.inputs.pictures import data_url, png
from vagen_jax.judge.subjects import facts_of
from vagen_jax.rewards.judged import Judged
from vagen_jax.rewards.judging import described
from vagen_jax.rollout.dialogue import Dialogue
from vagen_jax.rollout.formats import DESCRIPTIONS


def with_details(record: dict[str, Any], dialogue: Dialogue, judged: Judged) -> dict[str, Any]:
    """`judged` holds that one episode."""
    if not record["turns"]:
        return record
    *frames, last = (_frames(dialogue, judged, n) for n in range(len(record["turns"]) + 1))
    descriptions = _descriptions(dialogue, judged)
    turns = [
        own | {"frames": frames[n], "descriptions": descriptions[n]} | _tokens(dialogue, judged, n)
        for n, own in enumerate(record["turns"])
    ]
    system = dialogue.system_prompt if judged.episodes is None else judged.episodes[0].system.text
    return record | {"turns": turns, "final_frames": last, "system": system}


def _frames(dialogue: Dialogue, judged: Judged, turn: int) -> list[str]:
    """As the player saw them."""
    frames: list[Any] = []
    if judged.episodes is not None:
        [episode] = judged.episodes
        frames = [episode.frames[place] for place in episode.views[turn].frames]
    elif dialogue.frame_shape is not None:
        frames = [jax.device_get(look(dialogue.env, judged.trajectory.state_at(0, turn))[2])]
    return [data_url(png(frame * (not dialogue.blank_frames))) for frame in frames]


def _descriptions(dialogue: Dialogue, judged: Judged) -> list[list[dict[str, Any]]]:
    by_turn: list[list[dict[str, Any]]] = [[] for _ in judged.f1[0]]
    rulings = dict(zip(judged.places, judged.rulings.judgements, strict=True))
    for place, case in described(dialogue, judged.trajectory, judged.episodes).items():
        assert dialogue.env is not None
        truth = facts_of(dialogue.env).in_words(case.truth)
        entry: dict[str, Any] = {"section": DESCRIPTIONS[place[2]], "text": case.text}
        if (ruling := rulings.get(place)) is not None:
            verdict = ruling.answer.failure if ruling.score is None else ruling.answer.text
            entry |= {"verdict": verdict, "score": ruling.score}
        by_turn[place[1]].append(entry | {"truth": truth, "f1": round(float(judged.f1[place]), 6)})
    return by_turn


def _tokens(dialogue: Dialogue, judged: Judged, turn: int) -> dict[str, Any]:
    """Each token's text, its advantage, and whether the policy chose it. Any summary is first."""
    if judged.advantages is None:
        return {}
    trajectory, decoder = judged.trajectory, codecs.getincrementaldecoder("utf-8")("replace")
    arrays = trajectory.generated.ids, judged.advantages, trajectory.loss_mask
    is_there = np.asarray(trajectory.advantage_mask)[0, turn]
    ids, advantages, chosen = (np.asarray(each)[0, turn][is_there].tolist() for each in arrays)
    # A character that spans tokens goes with its last. The stop token has no text at all.
    pieces = [dialogue.vocabulary.token_bytes[id_] for id_ in ids]
    pairs = zip(pieces, [*pieces[1:], b""], strict=False)
    texts = [decoder.decode(own, final=not after) if own else None for own, after in pairs]
    rounded = [round(each, 4) if np.isfinite(each) else None for each in advantages]
    return {"tokens": [list(token) for token in zip(texts, rounded, chosen, strict=True)]}
