"""Assembles each harness's prompts on the device, in arrays whose sizes are known at start-up."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from vagen_jax.rollout.device.observations import Observations, PrecededBy
from vagen_jax.rollout.harness import earlier_turns_shown, needs_summary, plan_summaries
from vagen_jax.rollout.settings import HarnessConfig, RolloutConfig
from vagen_jax.rollout.text import chat, prompts
from vagen_jax.rollout.text.token_template import Tokens, TokenTemplate, joined

Observe = Callable[[Int[Array, " episode"]], Tokens]
"""Returns this turn's observation, after the given leads."""


class Concat:
    """The `concat` harness, one growing conversation. The other two harnesses extend it."""

    window = 0  # Earlier turns that each prompt repeats.
    request_tokens = summary_tokens = 0

    def __init__(
        self, observe: Observations, rollout: RolloutConfig, config: HarnessConfig
    ) -> None:
        self._observe, self._rollout, self._config = observe, rollout, config
        self.prompt_tokens = observe.width
        self.turn_tokens = observe.width + rollout.max_reply_tokens

    def rows(self, turns: int) -> int:
        """Counts the most rows that an episode of so many turns has."""
        return 1

    def row_turns(self, turns: int) -> int:
        """Counts the most turns that one of those rows shows."""
        return turns

    def row_tokens(self, turns: int) -> int:
        """Counts the most tokens in a row. The first prompt follows no reply, so it is shorter."""
        return turns * self.turn_tokens - self._observe.width + self._observe.first_width

    def empty_window(self, batch: int) -> Any:
        """Returns the earlier turns that the first prompt repeats, which are all empty."""
        return None

    def prompt(
        self, earlier: Any, observe: Observe, lead: Int[Array, " episode"], summary: Tokens | None
    ) -> tuple[Tokens, Bool[Array, " episode"] | None]:
        """Returns what to read before a reply, and whether that opens a new row."""
        return observe(lead), None

    def slide_window(
        self, earlier: Any, observe: Observe, lead: Int[Array, " episode"], reply: Tokens
    ) -> Any:
        """Returns the earlier turns that the next prompt repeats, given this turn."""
        return None

    def warning(self) -> str | None:
        """Warns if the harness's settings can have no effect."""
        return None


class _EarlierTurn(NamedTuple):
    """An earlier turn, which is empty if the episode had not begun."""

    opening: Tokens  # Its observation, if the row starts with it,
    following: Tokens  # and if not.
    reply: Tokens


class NoConcat(Concat):
    """The `no_concat` harness: a row for each turn, which repeats the last `window` turns."""

    def __init__(
        self, observe: Observations, rollout: RolloutConfig, config: HarnessConfig
    ) -> None:
        super().__init__(observe, rollout, config)
        self.window = earlier_turns_shown(config, rollout.max_turns - 1)
        self.prompt_tokens += self.window * self.turn_tokens

    def rows(self, turns: int) -> int:
        return turns

    def row_turns(self, turns: int) -> int:
        return min(turns, self.window + 1)

    def row_tokens(self, turns: int) -> int:
        return self.row_turns(turns) * self.turn_tokens

    def empty_window(self, batch: int) -> list[_EarlierTurn]:
        widths = self._observe.width, self._observe.width, self._rollout.max_reply_tokens
        blank = (Tokens.fixed([0] * width, (batch,)).only_if(False) for width in widths)
        return [_EarlierTurn(*blank)] * self.window

    def prompt(
        self,
        earlier: list[_EarlierTurn],
        observe: Observe,
        lead: Int[Array, " episode"],
        summary: Tokens | None,
    ) -> tuple[Tokens, Bool[Array, " episode"]]:
        opens_row = lead != PrecededBy.SYSTEM_PROMPT
        if not earlier:
            return observe(jnp.full_like(lead, PrecededBy.SYSTEM_PROMPT)), opens_row
        oldest, *later = earlier
        parts = (part for past in later for part in (past.following, past.reply))
        return joined(oldest.opening, oldest.reply, *parts, observe(lead)), opens_row

    def slide_window(
        self,
        earlier: list[_EarlierTurn],
        observe: Observe,
        lead: Int[Array, " episode"],
        reply: Tokens,
    ) -> list[_EarlierTurn]:
        opening = observe(jnp.full_like(lead, PrecededBy.SYSTEM_PROMPT))
        return [*earlier, _EarlierTurn(opening, observe(lead), reply)][1:]


class Compact(Concat):
    """The `compact` harness: near its budget, a conversation is summarised into the next."""

    def __init__(
        self, observe: Observations, rollout: RolloutConfig, config: HarnessConfig
    ) -> None:
        super().__init__(observe, rollout, config)
        self.budget, vocabulary = config.compact_budget, observe.vocabulary
        asking = (prompts.SUMMARY_REQUEST, *observe.markup.user_to_direct_reply)
        self._request = TokenTemplate(vocabulary, [[(*lead, *asking) for lead in observe.leads]])
        opening = (*observe.leads[PrecededBy.SYSTEM_PROMPT], prompts.SUMMARY_HEADING)
        self._heading = chat.encode(vocabulary, opening)
        self.request_tokens = self._request.width
        sizes = len(observe.prefix), len(self._heading), self.turn_tokens
        self.summary_tokens, self._fewest_turns = plan_summaries(config, rollout, *sizes)
        self.prompt_tokens += len(self._heading) + self.summary_tokens

    def rows(self, turns: int) -> int:
        return math.ceil(turns / self._fewest_turns)

    def row_turns(self, turns: int) -> int:
        return min(turns, self.row_tokens(turns) // max(len(self._observe.frame), 1))

    def row_tokens(self, turns: int) -> int:
        summarised = len(self._heading) + self.summary_tokens + turns * self.turn_tokens
        within_budget = self.budget - len(self._observe.prefix) + self.turn_tokens
        return min(summarised, within_budget) + self.request_tokens + self.summary_tokens

    def request(
        self,
        lead: Int[Array, " episode"],
        used: Int[Array, " episode"],
        last_turn: Int[Array, " episode"],
    ) -> Tokens:
        """Returns the request for a summary, which is empty where none is due."""
        is_due = needs_summary(self._config, used, last_turn)
        return jax.vmap(self._request.fill)(lead[:, None]).only_if(is_due)

    def prompt(
        self, earlier: None, observe: Observe, lead: Int[Array, " episode"], summary: Tokens | None
    ) -> tuple[Tokens, Bool[Array, " episode"]]:
        assert summary is not None
        opens_row = summary.length > 0
        has_stop = (summary.mask & (summary.ids == self._observe.vocabulary.stop_id)).any(axis=1)
        heading = Tokens.fixed(self._heading, lead.shape).only_if(opens_row)
        observation = observe(jnp.where(opens_row, int(PrecededBy.SUMMARY), lead))
        text = Tokens(summary.ids, summary.length - has_stop)
        return joined(heading, text, observation), opens_row

    def warning(self) -> str | None:
        turns = self._rollout.max_turns
        # Before the last turn: those so far, and the latest once more.
        latest = self.turn_tokens if turns > 2 else super().row_tokens(1)
        most = len(self._observe.prefix) + super().row_tokens(turns - 1) + latest
        if turns > 1 and self.budget <= most:
            return None
        return (
            f"nothing will ever be summarised: harness.compact_budget is {self.budget}, and "
            f"{turns} turns cannot reach more than {most}"
        )


CONTEXTS = {"concat": Concat, "no_concat": NoConcat, "compact": Compact}
