"""The harnesses, which decide what a policy sees of its earlier turns.

These rules serve both drivers, models behind an API, and chat files. They take Python numbers or
traced arrays alike.
"""

import itertools
import math
from typing import Any

from vagen_jax.errors import InputError
from vagen_jax.rollout.settings import HarnessConfig, RolloutConfig


def earlier_turns_shown(harness: HarnessConfig, turn: int) -> int:
    """Counts the earlier turns in a turn's conversation, if nothing has been summarised."""
    return min(harness.window, turn) if harness.name == "no_concat" else turn


def needs_summary(harness: HarnessConfig, used: Any, last_turn: Any) -> Any:
    """Tells whether another turn as long as the last would reach `compact`'s budget of tokens."""
    return used + last_turn >= harness.compact_budget


def tokens_needed(rollout: RolloutConfig, used: Any, prompt: Any) -> Any:
    """Counts the context that a turn needs.

    A turn is played whole or not at all, so that no limit ever cuts an image or a reward.
    """
    return used + prompt + rollout.max_reply_tokens


def plan_summaries(
    harness: HarnessConfig, rollout: RolloutConfig, system: int, heading: int, turn: int
) -> tuple[int, int]:
    """Returns a summary's budget of tokens, and the fewest turns that lead up to a summary.

    Args:
        system: The tokens of the system prompt.
        heading: Those that introduce a summary.
        turn: The most that a turn takes.
    """

    def plan(budget: int) -> tuple[int, int]:
        # A quarter alone would leave short games no budget that both works and is reached.
        summary = harness.compact_summary_budget or min(budget // 4, rollout.max_reply_tokens)
        return summary, math.ceil((budget - system - heading - summary) / turn) - 1

    least = next(b for b in itertools.count(harness.compact_budget) if plan(b)[1] >= 2)
    if least > harness.compact_budget:
        raise InputError(
            f"harness.compact_budget={harness.compact_budget} is too small, since a conversation "
            f"could end after a single turn: the system prompt takes {system} tokens and a turn "
            f"up to {turn}. The smallest budget that works is {least}"
        )
    return plan(least)
