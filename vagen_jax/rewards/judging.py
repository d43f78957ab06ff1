"""Adds the world-model rewards to a rollout's own."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from vagen_jax.config.schema import Config
from vagen_jax.judge.facts import Facts, Statement
from vagen_jax.judge.judges import Judge, Rulings, exact_judge
from vagen_jax.judge.model.questions import QUESTIONS, Case
from vagen_jax.judge.settings import JudgeConfig
from vagen_jax.judge.subjects import facts_of
from vagen_jax.rewards.judged import Judged, Place
from vagen_jax.rewards.rules import rewards_by_rule
from vagen_jax.rewards.shaping import description_rewards, pay_per_unplayed_turn
from vagen_jax.rollout.dialogue import Dialogue
from vagen_jax.rollout.formats import DESCRIPTIONS
from vagen_jax.rollout.host.driver import turn_limit
from vagen_jax.rollout.host.episode import Episode, View
from vagen_jax.rollout.trajectory import Rewards, Trajectory


def judge(
    config: Config,
    dialogue: Dialogue,
    trajectory: Trajectory,
    by: Judge | None = None,
    episodes: Sequence[Episode] | None = None,
) -> Judged:
    """Without `by`, the exact reader judges."""
    if by is None and dialogue.env is not None:
        by = exact_judge(QUESTIONS[config.judge.method](dialogue.env), cache_size=0)
    return start_judging(config, dialogue, trajectory, by, episodes=episodes)()


def start_judging(
    config: Config,
    dialogue: Dialogue,
    trajectory: Trajectory,
    by: Judge | None,
    group_size: int = 1,
    episodes: Sequence[Episode] | None = None,
) -> Callable[[], Judged]:
    """The result waits for the judge. Only the weighted sections are put to it."""
    facts: Any = dialogue.env and facts_of(dialogue.env)  # Without a game there are no cases.
    weights, cases = description_rewards(config), described(dialogue, trajectory, episodes)
    asked = [place for place in cases if weights[place[2]]]
    wait = by.start([cases[place] for place in asked]) if by else lambda: Rulings([], 0, 0.0)

    def finish() -> Judged:
        f1, scores = np.full((2, *trajectory.spans.shape[:3]), np.nan, np.float32)
        for place, (text, truth) in cases.items():
            f1[place] = facts.score(facts.read(text), truth)
        rulings, missing = wait(), np.zeros(f1.shape, bool)
        excused = missing.copy()
        for place, (_, answer, score) in zip(asked, rulings.judgements, strict=True):
            excused[place] = score is None and not answer.may_be_provoked
            scores[place], missing[place] = np.nan if score is None else score, score is None
        repeated = _repeated(
            config.judge, facts, {place: cases[place] for place in asked}, f1.shape
        )
        penalised = repeated & (scores < config.judge.repetition_below)
        paid = _pay(config.judge, scores, excused, penalised, group_size) * weights
        paid_trajectory = _with_rewards(config, dialogue, trajectory, paid, episodes)
        return Judged(paid_trajectory, f1, scores, missing, penalised, asked, rulings, episodes)

    return finish


def described(
    dialogue: Dialogue, trajectory: Trajectory, episodes: Sequence[Episode] | None
) -> dict[Place, Case]:
    """The descriptions in valid replies, where the truth is known."""

    def truth_at(episode: int, turn: int) -> Statement | None:
        if episodes is not None:
            return _reported_truth(dialogue, episodes[episode].views[turn])
        assert dialogue.env is not None
        return facts_of(dialogue.env).truth(trajectory.state_at(episode, turn))

    cases = {}
    for episode, turn in np.argwhere(trajectory.format_valid).tolist():
        reply = dialogue.vocabulary.bytes_of(trajectory.reply_ids(episode, turn))
        for index, (start, end) in enumerate(trajectory.spans[episode, turn].tolist()):
            # The observation describes the state before the turn, the prediction the next.
            if end > start and (truth := truth_at(episode, turn + index)) is not None:
                cases[episode, turn, index] = Case(reply[start:end].decode(errors="replace"), truth)
    return cases


def _reported_truth(dialogue: Dialogue, view: View) -> Statement | None:
    """A judge knows the objects of one game."""
    env, objects = dialogue.env, view.info.get("objects")
    if env is None or not isinstance(objects, dict) or not facts_of(env).knows(objects):
        return None
    return facts_of(env).of_objects(objects)


def _repeated(
    config: JudgeConfig, facts: Facts, cases: dict[Place, Case], shape: tuple[int, ...]
) -> Bool[np.ndarray, "episode turn description"]:
    """Counted within the batch, so that an old habit is forgotten and validation has no say."""
    repeated = np.zeros(shape, bool)
    for index in range(len(DESCRIPTIONS) if config.repetition_penalty else 0):
        folded = {p: _gist(case.text, facts) for p, case in cases.items() if p[2] == index}
        counts = Counter(folded.values())
        commonest = [count for _, count in counts.most_common(config.repetition_top)]
        least = max(config.repetition_min_count, min(commonest, default=0))  # Ties go alike.
        for place, text in folded.items():
            repeated[place] = counts[text] >= least
    return repeated


def _gist(text: str, facts: Facts) -> str:
    """What a text says, so that a change of wording or punctuation is no way round the count."""
    stated = sorted(map(str, facts.read(text)))
    return "".join(stated or filter(str.isalpha, text.lower()))


def _pay(
    config: JudgeConfig,
    scores: Float[np.ndarray, "episode turn description"],
    excused: Bool[np.ndarray, "episode turn description"],
    penalised: Bool[np.ndarray, "episode turn description"],
    group_size: int,
) -> Float[np.ndarray, "episode turn description"]:
    """As a share of each reward's weight. A score lost in an outage earns the others' mean."""
    above_chance = (np.nan_to_num(scores) - config.score_base) / (1 - config.score_base)
    shares = np.where(penalised, -config.repetition_penalty, np.maximum(above_chance, 0))
    judged = ~np.isnan(scores)
    usual = shares.sum(axis=(0, 1)) / np.maximum(judged.sum(axis=(0, 1)), 1)
    # An episode is weighed against its group, so only the group's own mean favours no one.
    total, count = (
        each.reshape(-1, group_size, *each.shape[1:]).sum(axis=1).repeat(group_size, axis=0)
        for each in (shares, judged)
    )
    return np.where(excused, np.where(count, total / np.maximum(count, 1), usual), shares)


def _with_rewards(
    config: Config,
    dialogue: Dialogue,
    trajectory: Trajectory,
    paid: Float[np.ndarray, "episode turn description"],
    episodes: Sequence[Episode] | None,
) -> Trajectory:
    turns = trajectory.played.sum(axis=1, keepdims=True)
    most, for_a_turn = _limit_and_pay(config, dialogue, episodes)
    if config.judge.aggregation == "episode_mean":
        paid = paid * (most / np.maximum(turns, 1))[..., None]
    winning_turn = trajectory.success[:, None] & (np.arange(paid.shape[1]) == turns - 1)
    unplayed = winning_turn * (most - turns) * for_a_turn
    task, well_formed = trajectory.rewards[:2]
    added: tuple[Any, Any, Any] = jax.tree.map(np.float32, (paid[..., 0], paid[..., 1], unplayed))
    at_sections = config.judge.credit_site == "section_end"
    paid_at: Any = _section_ends(dialogue, trajectory) if at_sections else None
    rewards = Rewards(task, well_formed, *added, rewards_by_rule(config, dialogue, trajectory))
    return replace(trajectory, rewards=rewards, description_paid_at=paid_at)


def _limit_and_pay(
    config: Config, dialogue: Dialogue, episodes: Sequence[Episode] | None
) -> tuple[Any, Any]:
    """The turns that an episode may last, and what a win earns for each that it leaves."""
    most = config.rollout.max_turns
    if episodes is None:
        return most, pay_per_unplayed_turn(config, config.game.format_reward)
    pay = cache(partial(pay_per_unplayed_turn, config))
    firsts = (episode.views[0] if episode.views else View("", (), {}) for episode in episodes)
    amounts = [
        [pay(view.amount("max_format_reward"), _reported_truth(dialogue, view) is not None)]
        for view in firsts
    ]
    return np.array([[turn_limit(most, episode)] for episode in episodes]), np.array(amounts)


def _section_ends(
    dialogue: Dialogue, trajectory: Trajectory
) -> Int[np.ndarray, "episode turn description"]:
    """The token that completes each closing tag, or else the turn's last."""
    written = np.cumsum(dialogue.vocabulary.token_sizes[trajectory.reply.ids], axis=-1)
    start, end = trajectory.spans[..., 0], trajectory.spans[..., 1]
    closed = end + np.array([len(f"</{section}>") for section in DESCRIPTIONS])
    token = (written[:, :, None] < closed[..., None]).sum(-1)
    return np.where(end > start, token, trajectory.reply.length[..., None] - 1).astype(np.int32)
