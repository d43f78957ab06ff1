"""Runs the tool calls in a reply, and makes an observation of their results."""

import asyncio
import ctypes
import inspect
import json
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any, get_type_hints

import numpy as np
from PIL import Image
from pydantic import TypeAdapter, ValidationError

from vagen_jax.envs_host.base import make_obs
from vagen_jax.envs_host.contract import read_observation
from vagen_jax.envs_host.tools.calls import Call, find_calls
from vagen_jax.errors import first_line
from vagen_jax.inputs import plugins
from vagen_jax.rollout.host.protocol import IMAGE, Observation, Outcome

IMAGES = "images"
"""A tool's parameter of this name is given the episode's pictures, and the model never sees it."""
MAX_CALLS = 8
MAX_CHARACTERS = 2**14


class _BadCall(Exception):
    """The model wrote a call that cannot be made."""


class Tools:
    """One episode's tools, and the pictures that it has shown so far, at their own size."""

    def __init__(self, paths: Sequence[str], seconds: float) -> None:
        self._functions = {plugins.short_name(path): plugins.load(path) for path in paths}
        self._seconds, self._images = seconds, list[np.ndarray]()

    def note(self, observation: Observation) -> None:
        self._images += observation.images

    def answer(self, reply: str) -> Outcome | None:
        """Returns the results of a reply's calls, or None if it makes none and so is a move."""
        if not (calls := find_calls(reply)):
            return None
        if len(calls) > MAX_CALLS:
            calls = [Call(fault=f"a reply may make {MAX_CALLS} calls, not {len(calls)}")]
        deadline, results, failed, is_valid = time.monotonic() + self._seconds, [], 0, True
        for call in calls:
            try:
                result = _shown(_within(self._bound(call), deadline - time.monotonic()))
            except (Exception, SystemExit) as error:
                is_bad = isinstance(error, _BadCall)
                kind = "Error" if is_bad else type(error).__name__
                result = _shown(f"{kind}: {first_line(error)}")
                failed, is_valid = failed + 1, is_valid and not is_bad
            self.note(result)
            results.append(result)
        messages = tuple(("tool", each.text) for each in results)
        text = "\n".join(f"<tool_response>\n{each.text}\n</tool_response>" for each in results)
        images = tuple(image for each in results for image in each.images)
        metrics = {"tool_calls": len(calls), "tool_errors": failed}
        info = {
            "format_correct": is_valid,
            "actions": [f"{call.name}({json.dumps(call.arguments)})" for call in calls],
            "effective_action_count": len(calls) - failed,
            "metrics": {"turn_metrics": metrics},
        }
        return Outcome(Observation(text, images, messages), 0.0, False, info)

    def _bound(self, call: Call) -> Callable[[], Any]:
        """Checks a call against its function's types, and returns what makes it."""
        if call.fault is not None:
            raise _BadCall(call.fault)
        if (function := self._functions.get(call.name)) is None:
            raise _BadCall(f"there is no tool {call.name!r}, only {', '.join(self._functions)}")
        signature, hints = (
            inspect.signature(function),
            get_type_hints(function, include_extras=True),
        )
        arguments: dict[str, Any] = {}
        for name, value in call.arguments.items():
            if name == IMAGES or name not in signature.parameters:
                raise _BadCall(f"{call.name} has no argument {name!r}")
            arguments[name] = _converted(name, value, hints.get(name, Any), call.is_untyped)
        if IMAGES in signature.parameters:
            arguments[IMAGES] = list(map(Image.fromarray, self._images))
        try:
            signature.bind(**arguments)
        except TypeError as error:
            raise _BadCall(error) from None
        return lambda: function(**arguments)


def _converted(name: str, value: Any, hint: Any, is_untyped: bool) -> Any:
    adapter = TypeAdapter(hint)
    if is_untyped and value in ("null", "None"):
        with suppress(ValidationError):
            return adapter.validate_python(None)
    try:
        return adapter.validate_python(value)
    except ValidationError as error:
        if is_untyped:  # A list or the like is then written as JSON.
            with suppress(ValidationError):
                return adapter.validate_json(value)
        raise _BadCall(f"{name}: {error.errors()[0]['msg']}") from None


def _within(work: Callable[[], Any], seconds: float) -> Any:
    """Returns what `work` does, or raises `TimeoutError` and interrupts it."""
    future: Future[Any] = Future()

    def run() -> None:
        try:
            result = work()
            future.set_result(asyncio.run(result) if inspect.iscoroutine(result) else result)
        except (Exception, SystemExit) as error:
            future.set_exception(error)

    if seconds > 0:
        (thread := threading.Thread(target=run, name="tool", daemon=True)).start()
        if wait([future], seconds).done:
            return future.result()
        # A thread cannot be killed. This ends it at its next line of Python.
        stop = ctypes.c_ulong(thread.ident or 0), ctypes.py_object(SystemExit)
        ctypes.pythonapi.PyThreadState_SetAsyncExc(*stop)
    raise TimeoutError("the tool took too long")


def _shown(result: Any) -> Observation:
    """Turns text, a picture, a list of both, or any other value into an observation."""
    if isinstance(result, dict) and any(map(_is_picture, result.values())):
        result = [each for key, value in result.items() for each in (f"{key}:", value)]
    has_pictures = isinstance(result, list | tuple) and any(map(_is_picture, result))
    text, images = "", list[Any]()
    for item in result if has_pictures else [result]:
        if _is_picture(item):
            text, images = text + IMAGE, [*images, item]
            continue
        words = item if isinstance(item, str) else json.dumps(item, ensure_ascii=False, default=str)
        text += "\n" * (bool(text) and not text.endswith(IMAGE))
        ending = " [cut short]" * (len(words) > MAX_CHARACTERS)
        text += words[:MAX_CHARACTERS].replace(IMAGE, "[image]") + ending
    return read_observation(make_obs(text, images))


def _is_picture(item: Any) -> bool:
    is_array = isinstance(item, np.ndarray) and item.dtype == np.uint8 and item.ndim in (2, 3)
    return is_array or isinstance(item, Image.Image)
