"""GiGPO and RLVMR as plain loops, over a flat list of turns in order."""

import statistics
from typing import NamedTuple


class Turn(NamedTuple):
    group: int
    episode: int
    reward: float
    penalty: float
    anchor: object
    tag: str | None  # None if the reply was malformed.
    meta: float


def standard(score, peers, divide):
    spread = statistics.stdev(peers) if len(peers) > 1 else 0
    centred = score - statistics.mean(peers)
    return 0.0 if spread < 1e-6 else centred / (spread + 1e-6) if divide else centred


def outcome(turn, turns, divide, released, penalised=False):
    def total(episode):
        return sum(t.reward + penalised * t.penalty for t in turns if t.episode == episode)

    group = [t for t in turns if t.group == turn.group]
    if released:
        scores = [total(t.episode) + t.penalty for t in group]
        return standard(total(turn.episode) + turn.penalty, scores, divide)
    return standard(total(turn.episode), [total(e) for e in {t.episode for t in group}], divide)


def gigpo(turns, gamma, weight, divide, released):
    to_go = []
    for index, turn in enumerate(turns):
        later = [t for t in turns[index:] if t.episode == turn.episode]
        paid = [t.reward + (0 if released else t.penalty) for t in later]
        to_go.append(sum(gamma**n * r for n, r in enumerate(paid)) + released * turn.penalty)
    advantages = []
    for turn, own in zip(turns, to_go, strict=True):
        alike = [(t.group, t.anchor) == (turn.group, turn.anchor) for t in turns]
        step = standard(own, [g for g, same in zip(to_go, alike, strict=True) if same], divide)
        advantages.append(outcome(turn, turns, divide, released, not released) + weight * step)
    return advantages


def grpo_mr(turns, weight, divide, released):
    advantages = []
    for turn in turns:
        alike = [t for t in turns if (t.tag or "monitor") == (turn.tag or "monitor")]
        whole = outcome(turn, turns, divide, released)
        if released:
            peers = [t.meta for t in alike if t.group == turn.group]
            step = standard(turn.meta, peers, divide) if len(peers) > 1 else turn.meta
            advantages.append(whole + weight * step)
        else:
            step = standard(turn.meta + turn.penalty, [t.meta + t.penalty for t in alike], divide)
            alpha = 1 / (1 + weight)
            advantages.append(alpha * whole + (1 - alpha) * step)
    return advantages
