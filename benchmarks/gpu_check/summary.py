"""The top of the report: each part's status, and the headline figures beside their targets."""

from collections.abc import Mapping
from typing import Any

from vagen_jax.benchmarks.gpu_check.parts import PARTS

_MOST_STEP_SECONDS = 15.0  # On an H100.
_MOST_TOKEN_TIME_OVER_LIMIT = 2.0


def summarise(parts: Mapping[str, Any], is_rehearsal: bool) -> dict[str, Any]:
    """A figure counts only if its part passed, and two are combined only if they share a card."""
    status = {name: parts.get(name, {}).get("status", "not run") for name in PARTS}
    passed = {name: parts[name] for name in PARTS if status[name] == "passed"}
    summary: dict[str, Any] = {"status": status, "all_passed": len(passed) == len(PARTS)}

    def target(value: float, most: float) -> dict[str, Any]:
        return {"value": value, "target": most, "met": None if is_rehearsal else value <= most}

    if "rollout" in passed:
        figures = passed["rollout"]["figures"]
        summary["ms_per_token"] = figures["ms_per_token"]
        over = figures["ms_per_token"] / figures["memory_limit_ms_per_token"]
        summary["token_time_over_memory_limit"] = target(over, _MOST_TOKEN_TIME_OVER_LIMIT)
    if "step" in passed:
        card, figures = passed["step"]["card"], passed["step"]["figures"]
        beside = {name: part["figures"] for name, part in passed.items() if part["card"] == card}
        seconds = figures["step_seconds"]["median"]
        judging = beside["judge"]["judge_seconds"]["median"] if "judge" in beside else 0.0
        summary["step_seconds"] = target(seconds + judging, _MOST_STEP_SECONDS)
        summary["step_includes_judge"] = "judge" in beside
        summary |= {name: figures[name] for name in ("work", "mfu", "peak_memory_gib")}
        if "peer" in beside and beside["peer"]["work"] == figures["work"]:
            summary["times_as_fast_as_pytorch"] = beside["peer"]["step_seconds"]["median"] / seconds
    return summary
