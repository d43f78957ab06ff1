"""What a turn came to. The environment's word counts first, and then our reading of the reply."""

from typing import NamedTuple

from vagen_jax.rollout.dialogue import Dialogue
from vagen_jax.rollout.host.episode import Episode
from vagen_jax.rollout.reading import Reading


class Verdict(NamedTuple):
    cut_off: bool
    valid: bool
    reading: Reading | None  # None unless the reply is valid and follows the dialogue's format.
    effective: bool


def verdict_on(dialogue: Dialogue, episode: Episode, turn: int) -> Verdict:
    before, after = episode.views[turn : turn + 2]
    reading = _reading(dialogue, episode, turn)
    cut_off = episode.turns[turn].exchange.said[-1] != dialogue.vocabulary.stop_id
    valid = not cut_off and bool(after.info.get("format_correct", reading is not None))
    effective = after.metrics("turn_metrics").get("action_is_effective")
    if effective is None:
        effective = episode.fingerprint(before) != episode.fingerprint(after)
    return Verdict(cut_off, valid, reading if valid else None, bool(effective))


def action_of(dialogue: Dialogue, episode: Episode, turn: int) -> str:
    if isinstance(actions := episode.views[turn + 1].info.get("actions"), list):
        return ", ".join(map(str, actions)) or "none"
    reading = _reading(dialogue, episode, turn)
    if reading and reading.action:
        return reading.action
    return dialogue.for_environment(episode.turns[turn].exchange.said).strip()


def _reading(dialogue: Dialogue, episode: Episode, turn: int) -> Reading | None:
    return dialogue.read(episode.turns[turn].exchange.said)
