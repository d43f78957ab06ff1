"""The built-in rewards of a data set: an exact match, and equality by `math-verify`."""

import os
import re
import threading
from collections.abc import Sequence
from concurrent.futures import wait
from decimal import Decimal
from importlib.util import find_spec
from typing import Any

from vagen_jax.envs_host.base import GymImageEnv, Info, Obs, make_obs
from vagen_jax.envs_host.workers.worker import IdleWorkers
from vagen_jax.errors import missing_extra
from vagen_jax.rollout.formats import text_after_thought
from vagen_jax.rollout.host.protocol import Failure

Answers = Sequence[str | int | float]

_NUMBER = re.compile(r"-?(0|[1-9]\d*|[1-9]\d{0,2}(,\d{3})+)(\.\d+)?")  # "007" is a code.
_MATH_SECONDS = 10.0
_START_SECONDS = 300.0
_checkers, _free_cores = IdleWorkers(), threading.Semaphore(min(os.cpu_count() or 1, 16))


def marked_answer(text: str, is_whole: bool = True) -> str | None:
    """Returns what the last `<answer>` holds, or the last `\\boxed{}`, or what follows `####`."""
    text = text_after_thought(text)
    _, opening, rest = text.rpartition("</answer>")[0].rpartition("<answer>")
    text = rest if opening else text
    _, box, rest = text.rpartition("\\boxed{")
    depth = 1
    for brace in re.finditer(r"(?<!\\)[{}]", rest) if box else ():
        if not (depth := depth + (1 if brace[0] == "{" else -1)):
            return rest[: brace.start()]
    _, hashes, rest = text.rpartition("####")
    if hashes and is_whole and "\n" not in rest.strip():  # Otherwise it may be a heading.
        return rest
    return text if opening else None


def final_answer(text: str) -> str:
    """Returns a text's marked answer, or else all that follows any thought."""
    marked = marked_answer(text)
    return (text_after_thought(text) if marked is None else marked).strip()


def matches_exactly(reply: str, answers: Answers) -> bool:
    """Compares final answers, but for case, spacing and a full stop. A number has its value."""
    return _plain(final_answer(reply)) in (_plain(_as_text(each)) for each in answers)


def check_math_verify() -> None:
    if find_spec("math_verify") is None:
        raise missing_extra("env.config.reward=math", "math")


def matches_in_value(reply: str, answers: Answers) -> bool:
    """Asks `math-verify`, in a process that can be killed. An answer that hangs it is wrong."""
    truths, name = list(map(_as_text, answers)), f"{__name__}:{MathChecker.__name__}"
    # To it a word is a product of letters, so that "on" equals "no".
    if all(re.fullmatch(r"[a-z][a-z ]+", _plain(each)) for each in truths):
        return matches_exactly(reply, answers)
    given = final_answer(reply)
    is_prose = marked_answer(reply) is None or re.match(r"[A-Za-z]{2,} [A-Za-z]{2,} ", given)
    given, config = given if is_prose else _boxed(given), {"answers": list(map(_boxed, truths))}
    with _free_cores:
        worker = _checkers.acquire(name, "process")
        try:
            started = worker.submit("reset", name, config, 0).result(_START_SECONDS)
            if isinstance(started, Failure):  # No reply can have caused that.
                raise ConnectionError(f"math-verify cannot start: {started.cause}")
            if not wait([call := worker.submit("step", given)], _MATH_SECONDS).done:
                worker.stop()
                return False
            return bool(getattr(call.result(), "reward", False))
        finally:
            _checkers.release(worker)


class MathChecker(GymImageEnv):
    """`math-verify` as an environment, so that a worker process can run it."""

    async def reset(self, seed: int) -> tuple[Obs, Info]:
        import math_verify

        self._library: Any = math_verify
        self._answers = list(map(math_verify.parse, self.config["answers"]))
        return make_obs(""), {}

    async def system_prompt(self) -> Obs:
        return make_obs("")

    async def step(self, action_str: str) -> tuple[Obs, float, bool, Info]:
        given = self._library.parse(action_str)
        is_right = any(self._library.verify(each, given) for each in self._answers)
        return make_obs(""), float(is_right), True, {}


def _as_text(answer: str | int | float) -> str:
    return final_answer(answer) if isinstance(answer, str) else f"{Decimal(str(answer)):f}"


def _plain(text: str) -> str:
    text = " ".join(text.casefold().replace(",", ", ").split()).replace(", ", ",").removesuffix(".")
    text = re.sub(r"\A\\text\{([^{}]*)\}\Z", r"\1", text)
    if _NUMBER.fullmatch(text):
        text = text.replace(",", "")
        return text.rstrip("0").removesuffix(".") if "." in text else text
    return text


def _boxed(answer: str) -> str:
    """Marks an answer as LaTeX, without which `math-verify` would read `2\\pi` as 2."""
    return f"$\\boxed{{{answer.strip().strip('$')}}}$"
