"""Draws the figures of results.md: `python docs/figures.py "LABEL=RUN_DIR" ...`.

The episode comes from the first run's last validation.
"""

import json
import sys
import textwrap
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt

from vagen_jax.checkpoint.run_folder import RunFolder
from vagen_jax.envs_jax import build

IMAGES = Path(__file__).parent / "images"
PANELS = {
    "val/success": "Success on unseen levels",
    "val/state_estimation_f1": "StateEstimation F1",
    "val/transition_modeling_f1": "TransitionModeling F1",
}


def read_lines(file: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in file.read_text().splitlines()]


def draw_curves(runs: dict[str, RunFolder]) -> None:
    figure, axes = plt.subplots(1, len(PANELS), figsize=(11, 3.8), layout="constrained")
    for axis, (key, title) in zip(axes, PANELS.items(), strict=True):
        for label, run in runs.items():
            points = [(row["step"], row[key]) for row in read_lines(run.metrics_file) if key in row]
            is_control = any(run.read_config().control.model_dump().values())
            axis.plot(*zip(*points, strict=True), "--" if is_control else "-", label=label)
        axis.set(title=title, xlabel="RL step", ylim=(0, 1.02))
        axis.grid(alpha=0.3)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.savefig(IMAGES / "curves.png", dpi=110)


def draw_episode(run: RunFolder) -> None:
    env = build(run.read_config().env)
    episodes = read_lines(max(run.episodes.glob("val_*.jsonl")))
    episode = next(e for e in episodes if e["success"] and len(e["turns"]) == 2)
    boards = [turn["board"] for turn in episode["turns"]] + [episode["final_board"]]
    replies = [turn["reply"].replace("><", ">\n<") for turn in episode["turns"]] + ["Solved."]
    figure, axes = plt.subplots(1, len(boards), figsize=(10, 4), layout="constrained")
    for axis, board, reply in zip(axes, boards, replies, strict=True):
        axis.imshow(env.draw(env.from_text(board)), interpolation="nearest")
        lines = [part for line in reply.splitlines() for part in textwrap.wrap(line, 44)]
        caption = "\n".join(lines)
        axis.set(xticks=[], yticks=[])
        axis.set_xlabel(caption, family="monospace", fontsize=8, loc="left", parse_math=False)
    figure.savefig(IMAGES / "episode.png", dpi=100, bbox_inches="tight")


if __name__ == "__main__":
    pairs = (argument.split("=", 1) for argument in sys.argv[1:])
    folders = {label: RunFolder(Path(path)) for label, path in pairs}
    IMAGES.mkdir(exist_ok=True)
    draw_curves(folders)
    draw_episode(next(iter(folders.values())))
