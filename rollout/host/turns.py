"""What a turn came to. The environment's word counts first, and then our reading of the reply."""

from typing import NamedTuple

from vagen_jax.rollout.dialogue import Dialogue
from vagen_jax.rollout.host.episode import Episode
from vagen_jax.rollout.replies.reading import Reading


class Verdict(NamedTuple):
    cut_off: bool
    valid: bool
    reading: Reading | None  # None unless the reply is valid and follows the dialogue's format.
    actions: list[str]
    effective: int  # How many of them changed the state.


def verdict_on(dialogue: Dialogue, episode: Episode, turn: int) -> Verdict:
    before, after = episode.views[turn : turn + 2]
    reading = _reading(dialogue, episode, turn)
    cut_off = episode.turns[turn].exchange.is_cut_off(dialogue.vocabulary.stop_id)
    valid = not cut_off and bool(after.info.get("format_correct", reading is not None))
    actions = actions_of(dialogue, episode, turn)
    worked = after.metrics("turn_metrics").get("action_is_effective")
    if worked is None:
        has_changed = episode.fingerprint(before) != episode.fingerprint(after)
        worked = has_changed and not episode.broke_on(turn)
    effective = int(after.info.get("effective_action_count", bool(worked) * max(len(actions), 1)))
    return Verdict(cut_off, valid, reading if valid else None, actions, effective)


def actions_of(dialogue: Dialogue, episode: Episode, turn: int) -> list[str]:
    """Returns the actions that ran. Unless the environment lists them, the answer is the one."""
    if isinstance(actions := episode.views[turn + 1].info.get("actions"), list):
        return list(map(str, actions))
    reading = _reading(dialogue, episode, turn)
    if reading and reading.action:
        return [reading.action]
    return [dialogue.for_environment(episode.turns[turn].exchange.said).strip()]


def action_of(dialogue: Dialogue, episode: Episode, turn: int) -> str:
    """Returns a turn's actions as one text."""
    actions = actions_of(dialogue, episode, turn)
    return ", ".join(actions) if actions else "none"


def _reading(dialogue: Dialogue, episode: Episode, turn: int) -> Reading | None:
    return dialogue.read(episode.turns[turn].exchange.said)
