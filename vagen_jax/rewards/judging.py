"""Adds the world-model rewards to a rollout's own."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from vagen_jax.config.schema import Config
from vagen_jax.errors import listed
from vagen_jax.judge.facts import Facts, Statement
from vagen_jax.judge.games import facts_of
from vagen_jax.judge.judges import Judge, JudgeResults, count_failures, exact_judge
from vagen_jax.judge.model.questions import QUESTIONS, Case
from vagen_jax.judge.settings import JudgeConfig
from vagen_jax.rewards.rules import rewards_by_rule
from vagen_jax.rewards.shaping import description_rewards, pay_per_unplayed_turn
from vagen_jax.rollout.dialogue import Dialogue
from vagen_jax.rollout.formats import DESCRIPTIONS
from vagen_jax.rollout.record.batch import Batch, Verdicts
from vagen_jax.rollout.trajectory import Rewards, Trajectory

Place = tuple[int, int, int]
"""Where a description stands: its episode, its turn, and its index in `DESCRIPTIONS`."""


def add_rewards(config: Config, batch: Batch, judge: Judge | None = None) -> Batch:
    """Returns a batch with all its rewards. Without `judge`, the exact reader judges."""
    return start_judging(config, batch, judge)()


def start_judging(
    config: Config, batch: Batch, judge: Judge | None, group_size: int = 1
) -> Callable[[], Batch]:
    """Puts the rewarded descriptions to the judge, or without one to the exact reader.

    The function that it returns waits for the judge, and gives the batch with all its rewards.
    """
    if judge is None and batch.dialogue.env is not None:
        judge = exact_judge(QUESTIONS[config.judge.method](batch.dialogue.env), cache_size=0)
    facts: Any = batch.dialogue.env and facts_of(batch.dialogue.env)  # No game means no cases.
    weights, cases = description_rewards(config), descriptions(batch)
    asked = {place: case for place, case in cases.items() if weights[place[2]]}
    wait = judge.start(list(asked.values())) if judge else lambda: JudgeResults([], 0, 0.0)

    def finish() -> Batch:
        shape = batch.trajectory.spans.shape[:3]
        f1, scores = np.full((2, *shape), np.nan, np.float32)
        missing, excused = np.zeros((2, *shape), bool)
        for place, (text, truth) in cases.items():
            f1[place] = facts.score(facts.read(text), truth)
        results, judgements = wait(), np.full(shape, None)
        for place, judgement in zip(asked, results.judgements, strict=True):
            judgements[place], missing[place] = judgement, judgement.score is None
            scores[place] = np.nan if missing[place] else judgement.score
            excused[place] = missing[place] and not judgement.answer.may_be_provoked
        is_wrong = scores < config.judge.repetition_below
        penalised = _repeated(config.judge, facts, asked, shape) & is_wrong
        paid = _pay(config.judge, scores, excused, penalised, group_size) * weights
        return replace(
            batch,
            trajectory=_with_rewards(config, batch, paid),
            verdicts=Verdicts(f1, scores, missing, penalised, judgements),
            judge_requests=results.asked,
            seconds={**batch.seconds, "judge": results.seconds},
        )

    return finish


def descriptions(batch: Batch) -> dict[Place, Case]:
    """Finds the descriptions in valid replies, where the truth is known."""
    trajectory, cases = batch.trajectory, {}
    for episode, turn in np.argwhere(trajectory.format_valid).tolist():
        reply = batch.dialogue.vocabulary.bytes_of(trajectory.reply_ids(episode, turn))
        for index, (start, end) in enumerate(trajectory.spans[episode, turn].tolist()):
            # The observation describes the state before the turn, the prediction the next.
            if end > start and (truth := _truth(batch, episode, turn + index)) is not None:
                cases[episode, turn, index] = Case(reply[start:end].decode(errors="replace"), truth)
    return cases


def judge_warning(verdicts: Verdicts) -> str | None:
    """Says how often the judge failed, and why, if it did."""
    if not verdicts.missing.any():
        return None
    failed, asked = verdicts.missing.sum(), verdicts.asked.sum()
    causes = listed(count_failures(list(verdicts.judgements[verdicts.missing])))
    return f"the judge failed on {failed} of {asked} descriptions ({causes})"


def _truth(batch: Batch, episode: int, turn: int) -> Statement | None:
    """Returns where things are before a turn, if the episode is of the game that is judged."""
    env, objects = batch.dialogue.env, batch.histories[episode].objects(turn)
    if env is None or objects is None or not facts_of(env).knows(objects):
        return None
    return facts_of(env).of_objects(objects)


def _repeated(
    config: JudgeConfig, facts: Facts, cases: dict[Place, Case], shape: tuple[int, ...]
) -> Bool[np.ndarray, "episode turn description"]:
    """Marks the commonest descriptions. They are counted anew in each batch, so habits fade."""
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
    """Returns what a text says, so that a change of wording is no way round the count."""
    stated = sorted(map(str, facts.read(text)))
    return "".join(stated or filter(str.isalpha, text.lower()))


def _pay(
    config: JudgeConfig,
    scores: Float[np.ndarray, "episode turn description"],
    excused: Bool[np.ndarray, "episode turn description"],
    penalised: Bool[np.ndarray, "episode turn description"],
    group_size: int,
) -> Float[np.ndarray, "episode turn description"]:
    """Returns each description's share of its reward. One lost in an outage earns the mean."""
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
    config: Config, batch: Batch, paid: Float[np.ndarray, "episode turn description"]
) -> Trajectory:
    """Adds the descriptions' rewards, a win's pay for its unplayed turns, and those by rule."""
    dialogue, trajectory = batch.dialogue, batch.trajectory
    turns = np.asarray(trajectory.played).sum(axis=1)
    most = np.array([history.max_turns for history in batch.histories])
    if config.judge.aggregation == "episode_mean":
        paid = paid * (most / np.maximum(turns, 1))[:, None, None]
    unplayed = np.zeros(trajectory.played.shape)
    for won in np.flatnonzero(trajectory.success).tolist():
        is_judged = _truth(batch, won, 0) is not None
        pay = pay_per_unplayed_turn(config, batch.histories[won].max_format_reward, is_judged)
        unplayed[won, turns[won] - 1] = (most[won] - turns[won]) * pay
    task, well_formed = trajectory.rewards[:2]
    added: tuple[Any, Any, Any] = jax.tree.map(np.float32, (paid[..., 0], paid[..., 1], unplayed))
    at_sections = config.judge.credit_site == "section_end"
    paid_at: Any = _section_ends(dialogue, trajectory) if at_sections else None
    # A rule sees the rollout's rewards alone, however often the batch has been scored.
    zeros: Any = np.zeros_like(task)
    unscored = Rewards(task, well_formed, zeros, zeros, zeros, {})
    as_played = replace(trajectory, rewards=unscored, description_paid_at=None)
    rewards = Rewards(task, well_formed, *added, rewards_by_rule(config, dialogue, as_played))
    return replace(trajectory, rewards=rewards, description_paid_at=paid_at)


def _section_ends(
    dialogue: Dialogue, trajectory: Trajectory
) -> Int[np.ndarray, "episode turn description"]:
    """Finds the token that completes each closing tag, or else the turn's last."""
    written = np.cumsum(dialogue.vocabulary.token_sizes[trajectory.reply.ids], axis=-1)
    start, end = trajectory.spans[..., 0], trajectory.spans[..., 1]
    closed = end + np.array([len(dialogue.format.closing_tag(section)) for section in DESCRIPTIONS])
    token = (written[:, :, None] < closed[..., None]).sum(-1)
    return np.where(end > start, token, trajectory.reply.length[..., None] - 1).astype(np.int32)
