"""Draws the solver's episodes for 3d-tasks.md: `python docs/animations.py`."""

import textwrap
from pathlib import Path

import jax
import numpy as np
from PIL import Image, ImageDraw

from vagen_jax.envs_jax import make
from vagen_jax.envs_jax.game import Game, State
from vagen_jax.envs_jax.primitive_skill.tasks import TASKS

IMAGES = Path(__file__).parent / "images"
CAPTION_HEIGHT = 32


def captioned(frame: np.ndarray, text: str) -> Image.Image:
    side = len(frame)
    image = Image.new("RGB", (side, side + CAPTION_HEIGHT), "white")
    image.paste(Image.fromarray(frame))
    ImageDraw.Draw(image).text((4, side + 2), text, "black")
    return image


def animate(name: str, env: Game, state: State, task: str, milliseconds: int) -> None:
    solution, move = jax.jit(env.solve, static_argnums=1)(state, 30), jax.jit(env.move)
    moves, draw, frames = solution.moves[: solution.length], jax.jit(env.draw), []
    for action, text in zip(moves, env.write_actions(moves), strict=True):
        frames.append(captioned(np.asarray(draw(state)), f"{task}\nNext: {text}"))
        state, _ = move(jax.random.key(0), state, action)
    frames.append(captioned(np.asarray(draw(state)), f"{task}\nWon."))
    durations = [milliseconds] * len(moves) + [1500]
    frames[0].save(IMAGES / f"{name}.gif", append_images=frames[1:], duration=durations, loop=0)


if __name__ == "__main__":
    env, params = make("navigation", split="val")
    level = env.reset(jax.random.key(1), params)[1]
    animate("navigation", env, level, textwrap.shorten(env.caption(level).text(), 50), 600)
    for task in TASKS:
        env, params = make("primitive_skill", split="val", env_id=task, resolution=220)
        animate(task, env, env.reset(jax.random.key(1), params)[1], task, 1000)
