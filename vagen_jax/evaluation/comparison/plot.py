"""The comparison's curves: the mean over seeds, in a band from the worst seed to the best."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

_PANELS = {
    "success": "Success",
    "state_estimation_f1": "StateEstimation F1",
    "transition_modeling_f1": "TransitionModeling F1",
}


def draw(results: Mapping[str, Any], file: Path) -> None:
    columns = min(len(results), 5, max(120 // max(map(len, results)), 1))
    more_rows = (len(results) - 1) // columns  # Of the legend.
    figure = Figure(figsize=(12, 4 + more_rows / 4), layout="constrained")
    for axes, (name, title) in zip(figure.subplots(1, len(_PANELS)), _PANELS.items(), strict=True):
        for method, result in results.items():
            steps, by_seed = result["steps"], np.array(result["curves"][name], float)
            [line] = axes.plot(steps, by_seed.mean(0), label=method if name == "success" else None)
            axes.fill_between(
                steps,
                by_seed.min(0),
                by_seed.max(0),
                color=line.get_color(),
                alpha=0.12,
                linewidth=0,
            )
        axes.set(title=title, xlabel="RL step")
        axes.grid(alpha=0.3)
    for text in figure.legend(loc="outside lower center", ncols=columns, frameon=False).texts:
        text.set_parse_math(False)  # A name holds the values of keys.
    figure.savefig(file, dpi=100)
