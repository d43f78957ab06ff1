"""Checks what an environment returned, and makes plain values of it."""

import math
import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

from vagen_jax.inputs.pictures import MAX_PIXELS, as_shown, check_size
from vagen_jax.rollout.host.protocol import IMAGE, Observation, Opening, Outcome

MAX_CHARACTERS = 2**20
MAX_NUMBER = 1e12  # A batch's squared returns must still fit in float32.
_DEEPEST_INFO = 4
_LONGEST_INFO_LIST = 1000
_FLAGS = ("success", "is_success", "truncated", "format_correct", "turn_skipped")
_NUMBERS = ("format_reward", "max_format_reward", "split_size", "effective_action_count")


class BrokenContract(ValueError):
    """It costs the episode, as any other exception in an environment does."""


def read_opening(reset: Any, system_prompt: Any) -> Opening:
    obs, info = _unpacked("reset", reset, "obs", "info")
    return Opening(read_observation(system_prompt), read_observation(obs), read_info(info))


def read_outcome(step: Any) -> Outcome:
    obs, reward, done, info = _unpacked("step", step, "obs", "reward", "done", "info")
    paid, is_over = _number("the reward", reward), _flag("done", done)
    return Outcome(read_observation(obs), paid, is_over, read_info(info))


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
    if sum(map(math.prod, map(_size, images))) > MAX_PIXELS:
        raise BrokenContract(f"an observation's images may have {MAX_PIXELS:,} pixels in all")
    return Observation(_text(text), tuple(map(_pixels, images)))


def read_info(info: Any) -> dict[str, Any]:
    """What JSON cannot hold, such as a simulator's handle, becomes null."""
    if not isinstance(info, Mapping | None):
        raise BrokenContract(f"the info should be a dict, got {type(info).__name__}")
    given = {key: value for key, value in (info or {}).items() if value is not None}
    plain: dict[str, Any] = _plain(given, _DEEPEST_INFO)
    plain |= {key: _flag(key, given[key]) for key in _FLAGS if key in given}
    plain |= {key: _number(key, given[key]) for key in _NUMBERS if key in given}
    groups = plain.get("metrics")
    for group in groups.values() if isinstance(groups, dict) else ():
        if isinstance(group, dict):
            group |= {name: _single(value) for name, value in group.items()}
            if isinstance(effective := group.get("action_is_effective"), str):
                group["action_is_effective"] = _flag("action_is_effective", effective)
    return plain


def _single(value: Any) -> Any:
    """Unwraps an array or a list of one value, as a vectorised environment gives."""
    if hasattr(value, "tolist") and math.prod(np.shape(value)) == 1:
        value = value.tolist()
    for _ in range(_DEEPEST_INFO):
        value = value[0] if isinstance(value, list | tuple) and len(value) == 1 else value
    return value


def _flag(name: str, value: Any) -> bool:
    """Python would take `"False"` and `[False]` for true."""
    single = _single(value)
    if isinstance(single, str) and single.strip().lower() in ("true", "false", "1", "0"):
        return single.strip().lower() in ("true", "1")
    if single is None or (isinstance(single, int | float) and single in (0, 1)):
        return bool(single)
    raise BrokenContract(f"{name} should be true or false, got {reprlib.repr(value)}")


def _number(name: str, value: Any) -> float:
    try:
        number = float(_single(value))
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not abs(number) <= MAX_NUMBER:
        raise BrokenContract(
            f"{name} should be a finite number of at most {MAX_NUMBER:g}, got {reprlib.repr(value)}"
        )
    return number


def _text(text: str) -> str:
    if len(text) > MAX_CHARACTERS:
        raise BrokenContract(f"a text may have {MAX_CHARACTERS:,} characters, not {len(text):,}")
    return text.encode(errors="replace").decode()


def _plain(value: Any, depth: int) -> Any:
    if hasattr(value, "tolist") and math.prod(np.shape(value)) <= _LONGEST_INFO_LIST:
        value = value.tolist()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, str):
        return value[:MAX_CHARACTERS].encode(errors="replace").decode()
    if isinstance(value, int):
        return value
    if depth and isinstance(value, Mapping):
        return {str(key): _plain(inner, depth - 1) for key, inner in value.items()}
    if depth and isinstance(value, list | tuple):
        return [_plain(inner, depth - 1) for inner in value[:_LONGEST_INFO_LIST]]
    return None


def _size(image: Any) -> tuple[int, int]:
    """Returns an image's width and height, and checks them before any pixel is copied."""
    if isinstance(image, Image.Image):
        width, height = image.size
    elif getattr(image, "dtype", None) == np.uint8 and image.ndim in (2, 3):
        height, width = image.shape[:2]
    else:
        raise BrokenContract("an image should be a PIL image, or an array of uint8")
    check_size(width, height)
    return width, height


def _pixels(image: Any) -> np.ndarray:
    if not isinstance(image, Image.Image):
        array = np.asarray(image)
        if array.shape[2:] not in ((), (1,), (3,), (4,)):
            raise BrokenContract(f"an image should have its channels last, not {array.shape}")
        image = Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)
    return np.asarray(as_shown(image))


def _unpacked(method: str, result: Any, *names: str) -> Any:
    if not isinstance(result, tuple | list) or len(result) != len(names):
        raise BrokenContract(f"{method} should return ({', '.join(names)})")
    return result
