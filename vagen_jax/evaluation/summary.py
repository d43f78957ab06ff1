"""Sums up an evaluation from its episodes, however they were batched."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Int

from vagen_jax.config.schema import Config
from vagen_jax.errors import listed
from vagen_jax.evaluation.api.player import MODEL_ERROR
from vagen_jax.evaluation.intervals import success_figures
from vagen_jax.evaluation.journal import Entry
from vagen_jax.evaluation.metrics import metrics_by_source, metrics_of
from vagen_jax.rollout.record.history import Tally

_HIGH_CUT_OFF_RATE = 0.1


def summarise(
    entries: Sequence[Entry], levels: int, solution_lengths: Int[np.ndarray, " level"] | None
) -> dict[str, Any]:
    """Sums up ordered entries. An error is left out, unless the model may have caused it."""
    causes, entries = error_causes(entries), list(map(as_scored, entries))
    won = np.array([entry.record["success"] for entry in entries], float)
    level, counted = np.arange(len(entries)) % levels, ~np.isnan(won)
    sources = [entry.record.get("source") for entry in entries]

    def by(labels: Any) -> dict[str, Any]:
        groups = {each: counted & (labels == each) for each in np.unique(labels[counted])}
        return {str(each): success_figures(won[own], level[own]) for each, own in groups.items()}

    return success_figures(won[counted], level[counted]) | {
        "n_levels": levels,
        "n_errors": causes.total(),
        "n_model_errors": sum(n for cause, n in causes.items() if MODEL_ERROR in cause),
        "errors": dict(causes.most_common()),
        "by_solution_length": {} if solution_lengths is None else by(solution_lengths[level]),
        "by_source": {} if sources[0] is None else by(np.array(sources)),
        "metrics": metrics_by_source([entry.tallies for entry in entries], sources),
    }


def as_scored(entry: Entry) -> Entry:
    """Turns an error that the model may have caused into a loss."""
    if not entry.has_failed or entry.is_left_out:
        return entry
    tallies = entry.tallies | {"success": Tally(0, 1)}
    return entry._replace(record=entry.record | {"success": False}, tallies=tallies)


def summary_lines(summary: Mapping[str, Any]) -> Iterator[str]:
    """Yields what `summary.json` says, for a terminal."""
    yield from (f"warning: {warning}" for warning in summary["warnings"])
    if not summary["unseen_levels"]:
        yield "note: the map is fixed, or training has the same tasks, so the levels are not unseen"
    groups = {
        f"solution of length {length}" if int(length) >= 0 else "no solution found": group
        for length, group in summary["by_solution_length"].items()
    }
    groups |= summary["by_source"] if len(summary["by_source"]) > 1 else {}
    for name, group in {summary["player"]: summary, **groups}.items():
        low, high = group["success_interval"]
        yield (
            f"{name}: success {group['success_rate']:.3f} "
            f"(95% interval {low:.3f} to {high:.3f}, {group['n_episodes']} episodes)"
        )


def error_causes(entries: Sequence[Entry]) -> Counter[str]:
    """Counts the episodes that ended in an error, by environment and cause."""
    return Counter(f"{e.record['source']}: {e.record['error']}" for e in entries if e.has_failed)


def error_warning(entries: Sequence[Entry]) -> str | None:
    """Says how many episodes ended in an error, and the commonest causes, if any did."""
    if not (causes := error_causes(entries)):
        return None
    commonest = listed(dict(causes.most_common(3)))
    return f"{causes.total()} of {len(entries)} episodes ended in an error ({commonest})"


def cut_off_warning(entries: Sequence[Entry], config: Config, is_our_model: bool) -> str | None:
    """Names the budget if so many replies ran out of it that the score says little."""
    rate = metrics_of(entry.tallies for entry in entries).get("cut_off_rate", 0)
    if rate < _HIGH_CUT_OFF_RATE:
        return None
    group = "rollout" if is_our_model else "api"
    budget = f"{group}.max_reply_tokens={getattr(config, group).max_reply_tokens}"
    return f"{rate:.0%} of the replies were cut off, and count as bad formats; raise {budget}"


def judge_warning(entries: Sequence[Entry]) -> str | None:
    """Says how often the judge failed, and why, if it did."""
    if not (causes := Counter(cause for entry in entries for cause in entry.judge_failures)):
        return None
    rates = (entry.tallies.get("judge_failure_rate") for entry in entries)
    asked = sum(int(rate.among or 0) for rate in rates if rate)
    return f"the judge failed on {causes.total()} of {asked} descriptions ({listed(causes)})"
