"""One method's runs, as figures with intervals."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Real
from scipy import stats

from vagen_jax.errors import InputError
from vagen_jax.evaluation.intervals import wilson_interval
from vagen_jax.runs.folder import RunFolder
from vagen_jax.runs.logs.episodes import read_successes
from vagen_jax.runs.viewing.reading import records

COMPARISON_VERSION = 1
_BESIDE_SUCCESS = {
    "state_estimation_f1": "StateEstimation F1",
    "transition_modeling_f1": "TransitionModeling F1",
    "invalid_action_rate": "Invalid actions",
    "repeated_action_rate": "Repeated actions",
}


def summarise(
    runs: Sequence[RunFolder], last_step: int, full: Sequence[RunFolder] | None = None
) -> dict[str, Any]:
    """Sums up runs that differ only in their seed, and were validated on the same levels.

    `full` are runs of the same seeds, such as VAGEN-Full's, which these are paired with.
    """
    logs = [_validations(run) for run in runs]
    steps = sorted(step for step in set.intersection(*map(set, logs)) if step <= last_step)
    if last_step not in steps:
        raise InputError(
            f"{runs[0]} or another seed went past step {last_step} without a validation; "
            "raise train.steps"
        )
    before, after = (np.array([_successes(run, at) for run in runs]) for at in (0, last_step))
    curves = {
        name: [[log[step].get(f"val/{name}") for step in steps] for log in logs]
        for name in ("success", *_BESIDE_SUCCESS)
    }
    over_full = None
    if full is not None and full is not runs:
        over_full = mean_and_interval(after - [_successes(run, last_step) for run in full], -1, 1)
    return {
        "cold_start": mean_and_interval(before, 0, 1),
        "success": mean_and_interval(after, 0, 1),
        "gain": mean_and_interval(after - before, -1, 1),
        "over_full": over_full,
        "minutes": float(np.mean([_minutes(run, last_step) for run in runs])),
        "steps": steps,
        "curves": curves,
    }


def mean_and_interval(
    scores: Real[np.ndarray, "seed level"], least: float, most: float
) -> tuple[float, float, float]:
    """Returns a mean with its 95% interval over new seeds and levels, by Satterthwaite's rule.

    Noise that is particular to one seed on one level is counted twice, so it errs on the wide side.
    Each side is at least as wide as Wilson's interval for an outcome that no level showed, times
    the distance to `least` or `most`, which bound a score.
    """
    scores = scores[:, ~np.isnan(scores).any(axis=0)]  # Where an environment failed.
    means = [each for each in (scores.mean(axis=1), scores.mean(axis=0)) if len(each) > 1]
    parts = np.array([each.var(ddof=1) / len(each) for each in means])
    mean, spread = float(scores.mean()), 0.0
    if parts.any():
        freedom = parts.sum() ** 2 / (parts**2 / [len(each) - 1 for each in means]).sum()
        spread = float(stats.t.ppf(0.975, freedom) * parts.sum() ** 0.5)
    # However well the levels agree, this share of new ones may still go any other way.
    unseen = wilson_interval(0, scores.shape[1])[1]
    below, above = (max(spread, unseen * room) for room in (mean - least, most - mean))
    return mean, max(mean - below, least), min(mean + above, most)


def table(results: Mapping[str, Any], baseline: str) -> str:
    """Writes the results as a Markdown table."""
    heading, *others = table_rows(results, baseline)
    return "\n".join(f"| {' | '.join(row)} |" for row in (heading, ["---"] * len(heading), *others))


def table_rows(results: Mapping[str, Any], baseline: str) -> list[list[str]]:
    """Returns the headings, and then the results, best first."""
    rows = [["Method", "Cold start", "Success", "Gain", f"Over {baseline}"]]
    rows[0] += [*_BESIDE_SUCCESS.values(), "Minutes of RL"]
    for title, result in sorted(results.items(), key=lambda item: -item[1]["success"][0]):
        last = ([seed[-1] for seed in result["curves"][name]] for name in _BESIDE_SUCCESS)
        rows.append(
            [
                title,
                f"{result['cold_start'][0]:.2f}",
                "{:.2f} ({:.2f} to {:.2f})".format(*result["success"]),
                *(
                    "{:+.2f} ({:+.2f} to {:+.2f})".format(*result[key]) if result[key] else ""
                    for key in ("gain", "over_full")
                ),
                *("none" if None in values else f"{np.mean(values):.2f}" for values in last),
                f"{result['minutes']:.1f}",
            ]
        )
    return rows


def last_validated_step(runs: Sequence[RunFolder]) -> int:
    """Returns the last step at which all the runs have a validation."""
    if not (steps := set.intersection(*(set(_validations(run)) for run in runs))):
        raise InputError("these runs have no validated step in common")
    return max(steps)


def _validations(run: RunFolder) -> dict[int, dict[str, float]]:
    return {line["step"]: line for line in _steps(run) if "val/success" in line}


def _steps(run: RunFolder) -> Iterator[dict[str, Any]]:
    return records(run.metrics_file, "step", int)


def _minutes(run: RunFolder, last_step: int) -> float:
    """Sums the steps' own time. Step 0, which compiles, and validation are left out."""
    lines = (line for line in _steps(run) if 0 < line["step"] <= last_step)
    return sum(line.get("time/step_seconds", 0) for line in lines) / 60


def _successes(run: RunFolder, step: int) -> Real[np.ndarray, " level"]:
    if not len(won := read_successes(run.validation_file(step))):
        raise InputError(f"{run.validation_file(step)} is gone; put it back, or leave {run} out")
    return won
