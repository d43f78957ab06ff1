"""Validates what an environment returned, and converts it to arrays and JSON values."""

import math
import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

from vagen_jax.envs_host.base import make_obs
from vagen_jax.inputs.pictures import MAX_PIXELS, as_shown, check_size
from vagen_jax.rollout.host.protocol import IMAGE, Observation, Opening, Outcome

MAX_CHARACTERS = 2**20
MAX_NUMBER = 1e12  # A batch's squared returns must still fit in float32.
_MAX_INFO_DEPTH = 4
_MAX_INFO_LIST = 1000
_FLAGS = ("success", "is_success", "truncated", "format_correct", "turn_skipped")
_NUMBERS = ("format_reward", "max_format_reward", "split_size", "effective_action_count")


class ContractError(ValueError):
    """An environment returned something malformed. Like any exception, it ends the episode."""


def read_opening(reset: Any, system_prompt: Any) -> Opening:
    """Returns the validated results of `reset` and `system_prompt`."""
    obs, info = _unpacked("reset", reset, "obs", "info")
    return Opening(read_observation(system_prompt), read_observation(obs), read_info(info))


def read_outcome(step: Any) -> Outcome:
    """Returns the validated result of `step`."""
    obs, reward, done, info = _unpacked("step", step, "obs", "reward", "done", "info")
    reward, done = _number("the reward", reward), _flag("done", done)
    return Outcome(read_observation(obs), reward, done, read_info(info))


def read_observation(obs: Any) -> Observation:
    """Returns an observation's text and its images as RGB arrays, or raises `ContractError`."""
    if isinstance(obs, Observation):
        messages = tuple((role, valid_utf8(text)) for role, text in obs.messages or ())
        return read_observation(make_obs(obs.text, obs.images))._replace(messages=messages)
    # VAGEN's first generation gives a bare system prompt, and calls the images multi_modal_data.
    obs = {"obs_str": obs} if isinstance(obs, str) else obs
    if not isinstance(obs, Mapping) or not isinstance(text := obs.get("obs_str"), str):
        raise ContractError("an observation should be a dict whose obs_str is text")
    images = (obs.get("multi_modal_input") or obs.get("multi_modal_data") or {}).get(IMAGE, ())
    if text.count(IMAGE) != len(images):
        raise ContractError(
            f"an observation has {text.count(IMAGE)} {IMAGE} markers and {len(images)} images"
        )
    if sum(map(math.prod, map(_size, images))) > MAX_PIXELS:
        raise ContractError(f"an observation's images may have {MAX_PIXELS:,} pixels in all")
    if len(text) > MAX_CHARACTERS:
        raise ContractError(f"a text may have {MAX_CHARACTERS:,} characters, not {len(text):,}")
    return Observation(valid_utf8(text), tuple(map(_pixels, images)))


def read_info(info: Any) -> dict[str, Any]:
    """Returns an info as JSON values. Anything else, such as a simulator's handle, becomes None."""
    if not isinstance(info, Mapping | None):
        raise ContractError(f"the info should be a dict, got {type(info).__name__}")
    given = {key: value for key, value in (info or {}).items() if value is not None}
    plain: dict[str, Any] = _json_value(given, _MAX_INFO_DEPTH)
    plain |= {key: _flag(key, given[key]) for key in _FLAGS if key in given}
    plain |= {key: _number(key, given[key]) for key in _NUMBERS if key in given}
    groups = plain.get("metrics")
    for group in groups.values() if isinstance(groups, dict) else ():
        if isinstance(group, dict):
            group |= {name: _scalar(value) for name, value in group.items()}
            if isinstance(effective := group.get("action_is_effective"), str):
                group["action_is_effective"] = _flag("action_is_effective", effective)
    return plain


def valid_utf8(text: str) -> str:
    """Replaces lone surrogates, which no tokenizer or log file can encode."""
    return text.encode(errors="replace").decode()


def _scalar(value: Any) -> Any:
    """Unwraps an array or a list of one value, as a vectorised environment gives."""
    if hasattr(value, "tolist") and math.prod(np.shape(value)) == 1:
        value = value.tolist()
    for _ in range(_MAX_INFO_DEPTH):
        value = value[0] if isinstance(value, list | tuple) and len(value) == 1 else value
    return value


def _flag(name: str, value: Any) -> bool:
    """Reads a boolean strictly, since Python would take `"False"` and `[False]` for true."""
    scalar = _scalar(value)
    if isinstance(scalar, str) and scalar.strip().lower() in ("true", "false", "1", "0"):
        return scalar.strip().lower() in ("true", "1")
    if scalar is None or (isinstance(scalar, int | float) and scalar in (0, 1)):
        return bool(scalar)
    raise ContractError(f"{name} should be true or false, got {reprlib.repr(value)}")


def _number(name: str, value: Any) -> float:
    try:
        number = float(_scalar(value))
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not abs(number) <= MAX_NUMBER:
        raise ContractError(
            f"{name} should be a finite number of at most {MAX_NUMBER:g}, got {reprlib.repr(value)}"
        )
    return number


def _json_value(value: Any, depth: int) -> Any:
    if hasattr(value, "tolist") and math.prod(np.shape(value)) <= _MAX_INFO_LIST:
        value = value.tolist()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, str):
        return valid_utf8(value[:MAX_CHARACTERS])
    if isinstance(value, int):
        return value
    if depth and isinstance(value, Mapping):
        return {str(key): _json_value(inner, depth - 1) for key, inner in value.items()}
    if depth and isinstance(value, list | tuple):
        return [_json_value(inner, depth - 1) for inner in value[:_MAX_INFO_LIST]]
    return None


def _size(image: Any) -> tuple[int, int]:
    """Returns an image's width and height, and checks them before any pixel is copied."""
    if isinstance(image, Image.Image):
        width, height = image.size
    elif getattr(image, "dtype", None) == np.uint8 and image.ndim in (2, 3):
        height, width = image.shape[:2]
    else:
        raise ContractError("an image should be a PIL image, or an array of uint8")
    check_size(width, height)
    return width, height


def _pixels(image: Any) -> np.ndarray:
    if not isinstance(image, Image.Image):
        array = np.asarray(image)
        if array.shape[2:] not in ((), (1,), (3,), (4,)):
            raise ContractError(f"an image should have its channels last, not {array.shape}")
        image = Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)
    return np.asarray(as_shown(image))


def _unpacked(method: str, result: Any, *names: str) -> Any:
    if not isinstance(result, tuple | list) or len(result) != len(names):
        raise ContractError(f"{method} should return ({', '.join(names)})")
    return result
