"""Adds the world-model rewards to a rollout's own, and checks that shaping cannot beat winning."""

from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from vagen_jax.config.schema import Config
from vagen_jax.judge import exact_score
from vagen_jax.rollout.dialogue import Dialogue
from vagen_jax.rollout.formats import DESCRIPTIONS, format_named
from vagen_jax.rollout.trajectory import Trajectory


class Judged(NamedTuple):
    """A trajectory in host memory, with all its rewards."""

    trajectory: Trajectory
    f1: Float[np.ndarray, "episode turn description"]  # NaN where there was nothing to score.


def judge(config: Config, dialogue: Dialogue, trajectory: Trajectory) -> Judged:
    """Descriptions are always scored, and paid only if the judge is on."""
    f1 = np.full(trajectory.spans.shape[:3], np.nan, np.float32)
    for episode, turn in np.argwhere(trajectory.format_valid):
        reply = dialogue.vocabulary.bytes_of(trajectory.reply_ids(episode, turn))
        for index, (start, end) in enumerate(trajectory.spans[episode, turn].tolist()):
            if end > start:
                # The observation describes the state before the turn, the prediction the next.
                state = trajectory.state_at(episode, turn + index)
                text = reply[start:end].decode(errors="replace")
                f1[episode, turn, index] = exact_score(text, dialogue.env, state)

    base = config.judge.score_base
    paid = np.maximum((np.nan_to_num(f1) - base) / (1 - base), 0) * _description_rewards(config)
    turns = trajectory.played.sum(axis=1, keepdims=True)
    winning_turn = trajectory.success[:, None] & (np.arange(f1.shape[1]) == turns - 1)
    unplayed = winning_turn * (f1.shape[1] - turns) * _pay_per_unplayed_turn(config)
    rewards = trajectory.rewards._replace(
        state_estimation=paid[..., 0],
        transition_modeling=paid[..., 1],
        unplayed_turns=unplayed.astype(np.float32),
    )
    return Judged(replace(trajectory, rewards=rewards), f1)


def shuffled(trajectory: Trajectory, generator: np.random.Generator) -> Trajectory:
    """A control: the batch's rewards, dealt out at random among its turns.

    They are centred too. Otherwise more turns would earn more, which is a signal.
    """
    played = np.asarray(trajectory.played)

    def deal(component: np.ndarray) -> np.ndarray:
        dealt = np.zeros_like(component)
        dealt[played] = component[played][order] - component[played].mean()
        return dealt

    order = generator.permutation(played.sum())
    return replace(trajectory, rewards=jax.tree.map(deal, trajectory.rewards))


def shaping_warning(config: Config, max_progress_reward: float) -> str | None:
    """Says so if, on discounted return, a loss can beat a win or putting off a win can pay."""
    env, algorithm, turns = config.env, config.algorithm, config.rollout.max_turns
    shaping, unplayed = _most_shaping_per_turn(config), _pay_per_unplayed_turn(config)
    if algorithm.estimator == "bi_level_gae":
        harshest = mildest = algorithm.gamma_turn
    else:
        harshest, mildest = algorithm.gamma**config.rollout.max_reply_tokens, algorithm.gamma

    most_penalty = env.step_penalty * env.max_actions_per_step
    worst_win = min(
        harshest**turn * (env.success_reward + unplayed * (turns - 1 - turn))
        - most_penalty * (turn + 1)
        for turn in range(turns)
    )
    best_loss = sum(mildest**turn * shaping for turn in range(turns)) + max_progress_reward
    if worst_win <= best_loss:
        return (
            f"a lost episode can return {best_loss:.3g} and a won one as little as "
            f"{worst_win:.3g}; lower the format and judge rewards, or raise env.success_reward"
        )
    winning_now = env.success_reward + unplayed
    winning_a_turn_later = mildest * (env.success_reward + shaping) - env.step_penalty
    if turns > 1 and winning_a_turn_later > winning_now + 1e-9:
        return "putting off a win by a turn pays; set algorithm.pay_unplayed_turns=true"
    return None


def _description_rewards(config: Config) -> Float[np.ndarray, " description"]:
    weights = config.judge.state_estimation_reward, config.judge.transition_modeling_reward
    asked = [format_named(config.env.prompt_format).has(section) for section in DESCRIPTIONS]
    return np.array(weights, np.float32) * np.array(asked) * (config.judge.kind != "none")


def _most_shaping_per_turn(config: Config) -> float:
    return config.env.format_reward + float(_description_rewards(config).sum())


def _pay_per_unplayed_turn(config: Config) -> float:
    return _most_shaping_per_turn(config) * config.algorithm.pay_unplayed_turns
