"""Judgements as JSON lines, so that every score can be traced to what the judge read."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from vagen_jax.judge.judges import Judgement

JUDGEMENT_VERSION = 1


def judgement_lines(judgements: Iterable[tuple[Mapping[str, Any], Judgement]]) -> str:
    """Returns a JSON line for each judgement, which comes with keys that say where it was made."""
    records = (
        {
            "version": JUDGEMENT_VERSION,
            **where,
            "text": case.text,
            "truth": [relation._asdict() for relation in case.truth],
            "answer": answer.text,
            "logprob": answer.logprob,
            "score": score,
            "failure": answer.failure,
        }
        for where, (case, answer, score) in judgements
    )
    return "".join(json.dumps(record) + "\n" for record in records)
