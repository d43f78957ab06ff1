"""Draws the figures of results.md: `python docs/figures.py "LABEL=RUN_DIR" ...`.

The animation comes from the first run's last validation.
"""

import sys
import textwrap
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np
from matplotlib import font_manager
from PIL import Image, ImageDraw, ImageFont

from vagen_jax.envs_jax import build
from vagen_jax.runs.folder import RunFolder
from vagen_jax.runs.logs.metrics import read_steps

IMAGES = Path(__file__).parent / "images"
PANELS = {
    "val/success": "Success on unseen levels",
    "val/state_estimation_f1": "StateEstimation F1",
    "val/transition_modeling_f1": "TransitionModeling F1",
}


def draw_curves(runs: dict[str, RunFolder]) -> None:
    figure, axes = plt.subplots(1, len(PANELS), figsize=(11, 3.8), layout="constrained")
    for axis, (key, title) in zip(axes, PANELS.items(), strict=True):
        for label, run in runs.items():
            points = [(row["step"], row[key]) for row in read_steps(run.metrics_file) if key in row]
            is_control = any(run.read_config().control.model_dump().values())
            axis.plot(*zip(*points, strict=True), "--" if is_control else "-", label=label)
        axis.set(title=title, xlabel="RL step", ylim=(0, 1.02))
        axis.grid(alpha=0.3)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.savefig(IMAGES / "curves.png", dpi=110)


def animate_episodes(run: RunFolder) -> None:
    """Draws three won episodes move by move, beside the replies that made the moves."""
    env = build(run.read_config().game)
    episodes = read_steps(max(run.episodes.glob("val_*.jsonl")))
    move, frames, milliseconds = jax.jit(env.move), list[Image.Image](), list[int]()
    for episode in [each for each in episodes if each["success"] and len(each["turns"]) == 2][:3]:
        for number, turn in enumerate(episode["turns"], start=1):
            text = f"Turn {number}\n\n" + turn["reply"].replace("><", ">\n<")
            states = [env.from_text(turn["board"])]
            for name in turn["actions"]:
                states.append(move(jax.random.key(0), states[-1], env.action_names.index(name))[0])
            frames += [beside(np.asarray(env.draw(state)), text) for state in states]
            milliseconds += [1800] + [450] * len(turn["actions"])
        milliseconds[-1] = 1200
    frames[0].save(IMAGES / "episodes.gif", append_images=frames[1:], duration=milliseconds, loop=0)


def beside(frame: np.ndarray, text: str) -> Image.Image:
    side, image = 2 * len(frame), Image.new("RGB", (720, 2 * len(frame)), "white")
    image.paste(Image.fromarray(frame).resize((side, side), Image.Resampling.NEAREST))
    lines = [part for line in text.splitlines() for part in textwrap.wrap(line, 62) or [""]]
    font = ImageFont.truetype(font_manager.findfont("monospace"), 13)
    ImageDraw.Draw(image).text((side + 16, 10), "\n".join(lines), "black", font, spacing=6)
    return image


if __name__ == "__main__":
    pairs = (argument.split("=", 1) for argument in sys.argv[1:])
    folders = {label: RunFolder(Path(path)) for label, path in pairs}
    IMAGES.mkdir(exist_ok=True)
    draw_curves(folders)
    animate_episodes(next(iter(folders.values())))
