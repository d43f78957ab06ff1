"""The SVG drawing task as an environment."""

import itertools
from typing import Any, Literal, Self

import numpy as np
from PIL import Image
from pydantic import Field, model_validator

from vagen_jax.envs_host.base import GymImageEnv, Info, Obs, make_obs
from vagen_jax.envs_host.tasks.svg import similarity
from vagen_jax.envs_host.tasks.svg.rendering import PIXELS, Picture, blank, find_svg, render
from vagen_jax.envs_host.tasks.svg.targets import candidates
from vagen_jax.errors import InputError
from vagen_jax.inputs.settings import Settings
from vagen_jax.rollout.formats import Content, format_named
from vagen_jax.rollout.host.protocol import IMAGE
from vagen_jax.rollout.replies.reading import read_reply

_TRIES = 20
_SHADES_OFF, _SHARE_OFF = 32, 0.05  # A win has so few pixels so far off, as a share of the ink.
_HINTS = {
    "observation": "what the target shows",
    "prediction": "what the drawing will show",
    "answer": "<svg>...</svg>",
}


class SvgConfig(Settings):
    """The keys of `env.config` for the SVG task."""

    split: Literal["train", "val"] = "train"
    prompt_format: str = "free_think"
    folder: str | None = Field(default=None, min_length=1)
    dataset: str | None = Field(default=None, min_length=1)
    shapes: int = Field(default=3, ge=1, le=100)
    shown_pixels: int = Field(default=PIXELS, ge=16, le=PIXELS)
    dino_model: str = "facebook/dinov2-small"
    dino_weight: float = Field(default=1.0, ge=0)
    structural_weight: float = Field(default=1.0, ge=0)
    dreamsim_weight: float = Field(default=0.0, ge=0)
    format_reward: float = Field(default=0.02, ge=0)
    success_reward: float = Field(default=1.0, gt=0)

    @model_validator(mode="after")
    def _check_choices(self) -> Self:
        if self.folder and self.dataset:
            raise InputError("targets come from env.config.folder or dataset, and not both")
        if not self.dino_weight + self.structural_weight + self.dreamsim_weight:
            raise InputError("env.config: all three weights of the score are 0")
        return self


class SvgDrawing(GymImageEnv):
    """The task of drawing a picture in SVG, and of improving the drawing from turn to turn.

    A turn's reward is the change in score, so an episode's return is how far its last drawing beats
    a blank one.
    """

    def __init__(self, env_config: dict[str, Any]) -> None:
        super().__init__(env_config)
        self._settings = SvgConfig.parse(env_config, prefix="env.config.")
        self._format = format_named(self._settings.prompt_format)

    async def reset(self, seed: int) -> tuple[Obs, Info]:
        config = self._settings
        svgs, size = candidates(config.folder, config.dataset, config.shapes, config.split, seed)
        for self._svg in itertools.islice(svgs, _TRIES):  # noqa: B020
            if (target := render(self._svg)) is not None and not _matches(blank(), target):
                break
        else:
            raise InputError(f"{_TRIES} targets in a row, or all that there are, draw nothing")
        self._target = target
        if config.dino_weight:
            self._target_feature = similarity.dino_feature(config.dino_model, target)
        self._score, _ = self._similarity(blank())
        info = {"max_format_reward": config.format_reward, "split_size": size}
        return self._observation("Draw this:", target), info

    async def system_prompt(self) -> Obs:
        task = "Draw the picture in SVG, without text or images. You then see your drawing, and "
        return make_obs(f"{task}may improve it.\nReply as:\n{self._reply(_HINTS['answer'])}")

    async def step(self, action_str: str) -> tuple[Obs, float, bool, Info]:
        config, reading = self._settings, read_reply(self._format, action_str.encode())
        svg = find_svg(reading.action if reading else action_str)
        drawn = None if svg is None else render(svg)
        picture, before = blank() if drawn is None else drawn, self._score
        self._score, parts = self._similarity(picture)
        won = _matches(picture, self._target)
        is_valid = reading is not None and drawn is not None
        info = {
            "success": won,
            "format_correct": is_valid,
            "format_reward": (for_format := config.format_reward * is_valid),
            "metrics": {"traj_metrics": {"score": self._score, **parts}},
        }
        obs = self._observation("That drew nothing:" if drawn is None else "Your drawing:", picture)
        return obs, self._score - before + for_format + won * config.success_reward, won, info

    async def expert_reply(self) -> str:
        return self._reply(self._svg)

    def _reply(self, svg: str) -> str:
        bodies = {
            each.section: svg
            if each.content is Content.ACTIONS
            else _HINTS.get(each.section, "plan")
            for each in self._format.segments()
            if each.section
        }
        return self._format.write(bodies)

    def _similarity(self, picture: Picture) -> tuple[float, dict[str, float]]:
        """Returns a picture's score, and the measures of which it is the weighted mean."""
        config, parts = self._settings, {}
        if config.dino_weight:
            cosine = similarity.dino_feature(config.dino_model, picture) @ self._target_feature
            parts["dino"] = float(cosine + 1) / 2
        if config.structural_weight:
            parts["structural"] = similarity.edge_overlap(picture, self._target)
        if config.dreamsim_weight:
            parts["dreamsim"] = similarity.dreamsim(picture, self._target)
        weights = [getattr(config, f"{name}_weight") for name in parts]
        return float(np.average(list(parts.values()), weights=weights)), parts

    def _observation(self, heading: str, picture: Picture) -> Obs:
        size = (self._settings.shown_pixels,) * 2
        return make_obs(f"{heading}\n{IMAGE}", [Image.fromarray(picture).resize(size)])


def _matches(picture: Picture, target: Picture) -> bool:
    """Returns whether a picture wins. Ink is what differs from the target's commonest colour."""

    def differs(other: Any) -> int:
        return int((abs(target.astype(int) - other) > _SHADES_OFF).any(axis=-1).sum())

    _, background = max(Image.fromarray(target).getcolors(PIXELS**2) or ())
    return differs(picture) <= _SHARE_OFF * differs(background)
