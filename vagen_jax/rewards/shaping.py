"""How much a config pays besides the task's reward, and whether that can beat winning."""

import numpy as np
from jaxtyping import Float

from vagen_jax.config.schema import Config
from vagen_jax.envs_jax import build
from vagen_jax.rollout.formats import DESCRIPTIONS, format_named


def description_rewards(config: Config) -> Float[np.ndarray, " description"]:
    """Returns the most that an observation and a prediction each earn in a turn."""
    weights = config.judge.state_estimation_reward, config.judge.transition_modeling_reward
    asked = [format_named(config.prompt_format).has(section) for section in DESCRIPTIONS]
    return np.array(weights, np.float32) * np.array(asked) * (config.judge.kind != "none")


def pay_per_unplayed_turn(config: Config, format_reward: float, is_judged: bool = True) -> float:
    """Returns what a win earns for each turn that it leaves, so that stalling never pays."""
    most = _most_for_another_turn(config, format_reward, is_judged)
    return most * config.algorithm.pay_unplayed_turns


def shaping_warning(config: Config) -> str | None:
    """Warns if, on discounted return, a loss can beat a win or putting off a win can pay."""
    env, algorithm, turns = config.game, config.algorithm, config.rollout.max_turns
    game = build(env)
    for_a_win = env.success_reward + game.min_progress_reward_of_win
    if algorithm.estimator in ("bi_level_gae", "turn_gae", "mixed_gae"):
        harshest = mildest = algorithm.gamma_turn
    elif algorithm.uses_groups:
        harshest = mildest = 1.0
    else:
        harshest, mildest = algorithm.gamma**config.rollout.max_reply_tokens, algorithm.gamma
    unplayed = pay_per_unplayed_turn(config, env.format_reward)
    step_penalties = env.step_penalty * env.max_actions_per_step
    step_penalties += config.rewards.penalty(algorithm.estimator)

    def for_descriptions(played: int) -> float:
        """Returns the most for each turn of an episode that lasts so long."""
        scale = turns / played if config.judge.aggregation == "episode_mean" else 1
        return float(description_rewards(config).sum()) * scale

    lengths = range(1, turns + 1)
    worst_win = min(
        harshest ** (played - 1) * (for_a_win + unplayed * (turns - played))
        - played * (step_penalties + config.judge.repetition_penalty * for_descriptions(played))
        for played in lengths
    )
    best_loss = game.max_progress_reward + max(
        (env.format_reward + _most_for_a_tag(config) + for_descriptions(played))
        * sum(mildest**t for t in range(played))
        for played in lengths
    )
    if worst_win <= best_loss:
        return (
            f"a lost episode can return {best_loss:.3g} and a won one as little as "
            f"{worst_win:.3g}; lower the format and judge rewards, or raise env.success_reward"
        )
    winning_now = env.success_reward + unplayed
    for_a_turn = _most_for_another_turn(config, env.format_reward, is_judged=True)
    a_turn_later = mildest * (env.success_reward + for_a_turn) - env.step_penalty
    if turns > 1 and a_turn_later > winning_now + 1e-9:
        return "putting off a win by a turn pays; set algorithm.pay_unplayed_turns=true"
    return None


def _most_for_another_turn(config: Config, format_reward: float, is_judged: bool) -> float:
    """Returns the most shaping that one more turn earns. An episode's mean gains nothing by it."""
    per_turn = is_judged and config.judge.aggregation == "per_turn"
    described = per_turn * float(description_rewards(config).sum())
    return format_reward + _most_for_a_tag(config) + described


def _most_for_a_tag(config: Config) -> float:
    """Returns the largest of RLVMR's rewards. GRPO-MR keeps them out of an episode's return."""
    estimator = config.algorithm.estimator
    return 0.0 if estimator == "grpo_mr" else max(config.rewards.meta_reasoning_rewards(estimator))
