"""Measures a judge on true and false descriptions, in wording that it was never tuned on."""

import itertools
from typing import Any, NamedTuple

from vagen_jax.errors import InputError, listed
from vagen_jax.evaluation.intervals import wilson_interval
from vagen_jax.judge.judges import Judge, Judgement, count_failures
from vagen_jax.judge.model.api import is_lasting
from vagen_jax.judge.model.samples import Sample, samples

AUDIT_VERSION = 1
_CHANCE, _NEAR_CHANCE = 0.5, 0.7
_SEED = 0  # Every judge meets the same descriptions.
_PER_CALL = 128  # An API judge's deadline is for one call, and so for about a step's work.


class Audit(NamedTuple):
    """How well a judge did on labelled descriptions, with each of its judgements."""

    summary: dict[str, Any]
    judgements: list[Judgement]

    def warning(self) -> str | None:
        """Returns a warning if the judge answered nothing or is near chance."""
        summary = self.summary
        if summary["agreement"] is None:
            return f"the judge answered nothing in its audit ({listed(summary['failures'])})"
        if summary["agreement"] >= _NEAR_CHANCE:
            return None
        return (
            f"the judge is near chance: it agrees with the truth on {summary['agreement']:.2f} of "
            f"{summary['judged']} descriptions, and guessing on {_CHANCE}; its rewards will be "
            "noise, so try a larger model, judge.kind=exact or `vagen-jax judge --tune`"
        )

    def check_server(self) -> None:
        """Raises if the server turned every request down for a reason that will not pass."""
        failures = self.summary["failures"]
        if not self.summary["judged"] and all(map(is_lasting, failures)):
            raise InputError(f"the judge's server answers {next(iter(failures))}")


def audit_samples(judge: Judge, count: int) -> list[Sample]:
    """Returns the first `count` held-out descriptions, which are the same for every judge."""
    return list(itertools.islice(samples(judge.question.env, "held_out", _SEED), count))


def audit(judge: Judge, chosen: list[Sample]) -> Audit:
    """Returns how well a judge agrees with the labels. Only the full score counts as accepting."""
    question = judge.question
    calls = [
        judge.judge([sample.case for sample in chosen[first : first + _PER_CALL]])
        for first in range(0, len(chosen), _PER_CALL)
    ]
    judgements = [judgement for call in calls for judgement in call.judgements]
    pairs = [
        (question.score(question.right_answer(stated, case.truth), case.truth) or 0.0, found.score)
        for (case, stated), found in zip(chosen, judgements, strict=True)
        if found.score is not None
    ]
    agreed = [(due == 1) == (given == 1) for due, given in pairs]
    summary = {
        "version": AUDIT_VERSION,
        "samples": len(chosen),
        "judged": len(pairs),
        "failures": count_failures(judgements),
        "agreement": _mean(agreed),
        "agreement_interval": wilson_interval(sum(agreed), len(agreed)) if agreed else None,
        "false_accepts": _mean([given == 1 for due, given in pairs if due < 1]),
        "false_rejects": _mean([given < 1 for due, given in pairs if due == 1]),
        "score_error": _mean([abs(due - given) for due, given in pairs]),
        "judgements_per_second": sum(c.asked for c in calls) / sum(c.seconds for c in calls),
    }
    return Audit(summary, judgements)


def _mean(values: list[Any]) -> float | None:
    return sum(values) / len(values) if values else None
