"""Each turn is recorded with the context that its harness promises, and with no other."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import tiny
from tests.references import contexts
from vagen_jax.errors import InputError
from vagen_jax.rollout.device.record import check_trajectory

HARNESSES = {
    "no window": ("harness.name=no_concat",),
    "a window of two, in text": (
        "harness.name=no_concat",
        "harness.window=2",
        "env.render_mode=text",
    ),
    "compact": tiny.COMPACT,
}


@pytest.mark.parametrize("harness", HARNESSES)
def test_rows_match_the_chat_template(harness):
    collector, summaries = tiny.collector("rollout.max_turns=7", *HARNESSES[harness]), []
    dialogue = collector.dialogue
    cut_off = dialogue.vocabulary.encode("box " * 40)[: collector.config.rollout.max_reply_tokens]
    replies = st.sampled_from([*map(tiny.wm, ["up", "down", "right", "jump"]), "", cut_off])

    @settings(max_examples=15)
    @given(st.lists(replies, min_size=7, max_size=7))
    def check(replies):
        played = tiny.play_replies(collector, tiny.WIN_IN_FOUR, replies)
        check_trajectory(dialogue, played)
        sayings = contexts.sayings(collector, played, 0)
        for turn, is_summary, context, _, ids in sayings:
            start = (played.summary_start if is_summary else played.reply_start)[0, turn]
            row = played.ids[0, start - start % dialogue.row_tokens : start + len(ids)]
            assert [*dialogue.prefix, *row] == context + ids
        assert played.advantage_mask.sum() == sum(len(said.ids) for said in sayings)
        summaries.append(sum(said.is_summary for said in sayings))

    check()
    assert (max(summaries) >= 2) == (harness == "compact")


@pytest.mark.parametrize("summary", ["null", "6"])
def test_a_budget_that_is_too_small_is_refused_with_the_smallest_that_works(summary):
    def compact(budget):
        keys = f"harness.compact_budget={budget}", f"harness.compact_summary_budget={summary}"
        return tiny.collector("harness.name=compact", "rollout.max_turns=7", *keys)

    with pytest.raises(InputError, match="smallest budget that works") as refusal:
        compact(50)
    least = int(re.search(r"\d+$", str(refusal.value))[0])
    with pytest.raises(InputError, match=f"works is {least}"):
        compact(least - 1)
    collector = compact(least)
    longest = collector.dialogue.vocabulary.encode("box " * 40)[
        : collector.config.rollout.max_reply_tokens
    ]
    summarised = np.flatnonzero(
        tiny.play_replies(collector, tiny.WIN_RIGHT, [longest]).summary.length[0]
    )
    assert len(summarised) >= 2
    assert np.diff([0, *summarised]).min() >= 2


def test_a_budget_that_is_never_reached_draws_a_warning():
    assert (
        tiny.collector(
            "harness.name=compact", "harness.compact_budget=280"
        ).dialogue.contexts.warning()
        is None
    )
    assert (
        "nothing will ever be summarised"
        in tiny.collector("harness.name=compact").dialogue.contexts.warning()
    )


def test_a_context_limit_that_would_cut_a_row_is_refused():
    limit = tiny.collector().dialogue.context_tokens - 1
    with pytest.raises(InputError, match="too small for the no_concat harness"):
        tiny.collector(
            "harness.name=no_concat", "harness.window=2", f"rollout.max_context_tokens={limit}"
        )
