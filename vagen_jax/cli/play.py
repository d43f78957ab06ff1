"""`vagen-jax play`: a person in the model's place, with its prompt, its frames and its parser."""

import json
import math
import os
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
from jaxtyping import UInt8
from PIL import Image
from rich.color import Color
from rich.console import Console
from rich.style import Style
from rich.text import Text

from vagen_jax.collectors.opening import with_what_compiles
from vagen_jax.collectors.tasks import TaskSampler
from vagen_jax.config.presets import shipped
from vagen_jax.config.resolve import resolve
from vagen_jax.config.schema import Config
from vagen_jax.envs_host.workers.pool import Pool
from vagen_jax.errors import InputError, TrainingError, printable
from vagen_jax.inputs.pictures import png
from vagen_jax.rollout.formats import format_named
from vagen_jax.rollout.host.driver import stop_after
from vagen_jax.rollout.host.protocol import IMAGE, Failure, Observation, Task
from vagen_jax.rollout.replies.writing import bare_reply
from vagen_jax.rollout.text.tool_markup import tools_in_words
from vagen_jax.rollout.trajectory import Stop

_MAX_LEVELS = 4096
_HELP = "Type a whole reply, or only your moves. ? lets the solver or expert reply; Ctrl-D quits."


def is_config(name: str) -> bool:
    """Tells whether a name is that of a config file or a recipe."""
    is_file = os.path.isfile(name) or name.endswith((".yaml", ".yml"))
    return is_file or name.lower() in shipped("recipes")


def config_to_play(name: str, preset: str, overrides: Sequence[str]) -> Config:
    """Returns the config of the file or recipe of that name, or else an environment's defaults."""
    if is_config(name):
        return resolve(name, preset, overrides)[0]
    defaults = [f"env.name={json.dumps(name)}", "rollout.max_turns=50"]
    return resolve(None, preset, [*defaults, *overrides])[0]


def play(config: Config, level: int, frames: Path | None) -> None:
    """Plays one validation level in the terminal, and saves its frames in `frames` if given."""
    config = with_what_compiles(config)
    task, screen = _task(config, level), _Screen(frames, config.control.blank_frames)
    turns, total = min(task.max_turns or config.rollout.max_turns, config.rollout.max_turns), 0.0
    with closing(Pool(config.host)) as pool:
        [opening] = pool.reset([task])
        if isinstance(opening, Failure):
            raise InputError(f"the environment {task.source} cannot start: {opening.in_full}")
        screen.show("system", opening.system)
        if task.tools:
            screen.note(tools_in_words(task.tool_schemas))
        screen.note(_HELP)
        screen.show("user", opening.observation)
        for turn in range(turns):
            if (reply := _ask(screen, pool, config.prompt_format)) is None:
                return
            if isinstance(outcome := pool.step({0: reply})[0], Failure):
                raise TrainingError(f"the environment failed: {outcome.in_full}")
            total += outcome.reward
            malformed = "; not in the format" * (outcome.info.get("format_correct") is False)
            screen.note(f"reward {outcome.reward:g}{malformed}")
            screen.show("user", outcome.observation)
            if (stop := stop_after(outcome, turn + 1 == turns)) is not Stop.RUNNING:
                screen.note(f"{stop.name.lower().replace('_', ' ')}; total reward {total:g}")
                return


class _Screen:
    """Prints observations with their frames, and saves the frames if it has a folder."""

    def __init__(self, folder: Path | None, is_blank: bool) -> None:
        self._console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
        self._folder, self._is_blank, self._saved = folder, is_blank, 0
        if folder is not None and any(folder.glob("frame_*.png")):
            raise InputError(f"{folder} already holds frames; use another --frames")

    def show(self, role: str, observation: Observation) -> None:
        self._console.rule(role, align="left", style="dim")
        first, *rest = observation.text.split(IMAGE)
        self._console.print(printable(first), end="" if first.endswith("\n") else "\n")
        for image, text in zip(observation.images, rest, strict=True):
            frame = image * (not self._is_blank)
            if self._console.color_system is None:
                self.note(f"({frame.shape[1]}x{frame.shape[0]} frame; --frames DIR saves it)")
            else:
                self._console.print(_in_blocks(frame, self._console.width), end="")
            if self._folder is not None:
                self._save(self._folder, png(frame))
            if text:
                self._console.print(printable(text))

    def note(self, text: str) -> None:
        self._console.print(printable(text), style="dim")

    def _save(self, folder: Path, picture: bytes) -> None:
        self._saved += 1
        try:
            folder.mkdir(parents=True, exist_ok=True)
            (folder / f"frame_{self._saved:03d}.png").write_bytes(picture)
        except OSError as error:
            raise InputError(f"cannot write to {folder}: {error.strerror}") from None


def _in_blocks(frame: UInt8[np.ndarray, "height width 3"], columns: int) -> Text:
    """Draws a frame with two pixels to a character, shrunk by a whole factor to fit `columns`."""
    factor = math.ceil(frame.shape[1] / columns)
    pixels, text = np.asarray(Image.fromarray(frame).reduce(factor)), Text(no_wrap=True)
    for first in range(0, len(pixels), 2):
        for upper, *lower in pixels[first : first + 2].swapaxes(0, 1).tolist():
            below = Color.from_rgb(*lower[0]) if lower else None
            text.append("▀", Style(color=Color.from_rgb(*upper), bgcolor=below))
        text.append("\n")
    if factor > 1:
        text.append(f"(shrunk {factor} times; --frames DIR saves it whole)\n", "dim")
    return text


def _task(config: Config, level: int) -> Task:
    if not 0 <= level < _MAX_LEVELS:
        raise InputError(f"--level should be from 0 to {_MAX_LEVELS - 1}")
    if not config.data.val:  # Each level is the same however many are drawn.
        config = config.changed(val={"episodes": level + 1})
    if level >= len(tasks := TaskSampler(config).validation_tasks()):
        raise InputError(f"--level should be below {len(tasks)}, the number of validation levels")
    return tasks[level]


def _ask(screen: _Screen, pool: Pool, format_name: str | None) -> str | None:
    """Returns the person's next reply, in the reply format, or None once the input ends."""
    try:
        typed = input("> ").strip()
    except EOFError:
        return None
    if "<" in typed:
        return typed
    if typed != "?":
        reply = bare_reply(format_named(format_name) if format_name else None, typed)
    elif isinstance(advice := pool.ask_expert([0])[0], Failure):
        raise InputError(f"this environment has no expert to ask: {advice.cause}")
    else:
        reply = advice
    screen.note(reply)
    return reply
