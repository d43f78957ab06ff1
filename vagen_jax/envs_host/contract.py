"""Checks what an environment returned, and makes plain values of it."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

from vagen_jax.rollout.host.protocol import IMAGE, Observation, Opening, Outcome

_DEEPEST_INFO = 4
_LONGEST_INFO_LIST = 1000


class BrokenContract(ValueError):
    """It costs the episode, as any other exception in an environment does."""


def read_opening(reset: Any, system_prompt: Any) -> Opening:
    obs, info = _unpacked("reset", reset, "obs", "info")
    return Opening(read_observation(system_prompt), read_observation(obs), read_info(info))


def read_outcome(step: Any) -> Outcome:
    obs, reward, done, info = _unpacked("step", step, "obs", "reward", "done", "info")
    try:
        paid = float(reward)
    except (TypeError, ValueError):
        paid = math.nan
    if not abs(paid) <= np.finfo(np.float32).max:
        raise BrokenContract(f"the reward should be a finite number, got {reward!r:.80}")
    return Outcome(read_observation(obs), paid, bool(done), read_info(info))


def read_observation(obs: Any) -> Observation:
    """VAGEN's first generation gives a bare system prompt, and names the images otherwise."""
    obs = {"obs_str": obs} if isinstance(obs, str) else obs
    if not isinstance(obs, Mapping) or not isinstance(text := obs.get("obs_str"), str):
        raise BrokenContract("an observation should be a dict whose obs_str is text")
    images = (obs.get("multi_modal_input") or obs.get("multi_modal_data") or {}).get(IMAGE, ())
    if text.count(IMAGE) != len(images):
        raise BrokenContract(
            f"an observation has {text.count(IMAGE)} {IMAGE} markers and {len(images)} images"
        )
    return Observation(text.encode(errors="replace").decode(), tuple(map(_pixels, images)))


def read_info(info: Any) -> dict[str, Any]:
    """What JSON cannot hold, such as a simulator's handle, becomes null."""
    if not isinstance(info, Mapping | None):
        raise BrokenContract(f"the info should be a dict, got {type(info).__name__}")
    plain: dict[str, Any] = _plain(info or {}, _DEEPEST_INFO)
    return plain


def _plain(value: Any, depth: int) -> Any:
    if hasattr(value, "tolist") and np.size(value) <= _LONGEST_INFO_LIST:
        value = value.tolist()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    if isinstance(value, int):
        return value
    if depth and isinstance(value, Mapping):
        return {str(key): _plain(inner, depth - 1) for key, inner in value.items()}
    if depth and isinstance(value, list | tuple):
        return [_plain(inner, depth - 1) for inner in value[:_LONGEST_INFO_LIST]]
    return None


def _pixels(image: Any) -> np.ndarray:
    if not isinstance(image, Image.Image):
        if getattr(image, "dtype", None) != np.uint8:
            raise BrokenContract("an image should be a PIL image, or an array of uint8")
        image = Image.fromarray(np.asarray(image))
    if not image.width * image.height:
        raise BrokenContract("an image is empty")
    return np.asarray(image.convert("RGB"))


def _unpacked(method: str, result: Any, *names: str) -> Any:
    if not isinstance(result, tuple | list) or len(result) != len(names):
        raise BrokenContract(f"{method} should return ({', '.join(names)})")
    return result
