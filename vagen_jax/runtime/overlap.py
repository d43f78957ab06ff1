"""Runs a task while the caller waits, and the caller while the task does, on one thread.

With two threads, collectives could start in another order on each device or host, and deadlock.
Here the two take turns, and change over only in `until`, where all hosts do the same.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Generic, TypeVar

import greenlet
import jax

from vagen_jax.runtime import hosts

T = TypeVar("T")

_SECONDS_BETWEEN_LOOKS = 0.001
# Each thread, and each task, has a value of its own.
_WAIT: ContextVar[Callable[[Callable[[], bool]], None]] = ContextVar("wait", default=lambda _: None)


def until(is_ready: Callable[[], bool]) -> None:
    """Lets any other work go on. It may return early, so call it just before a call that blocks.

    All hosts must call it alike.
    """
    _WAIT.get()(is_ready)


def computed(arrays: T) -> T:
    """Returns some arrays, after letting any other work go on while their devices compute them."""
    until(lambda: all(array.is_ready() for array in jax.tree.leaves(arrays)))
    return arrays


class Task(Generic[T]):
    """Work that starts at once, runs until it has to wait, and then goes on when given a turn."""

    def __init__(self, work: Callable[[], T]) -> None:
        self._work, self._greenlet = work, greenlet.greenlet(self._run)
        self._is_ready: Callable[[], bool] = lambda: True
        self._outcome: Any = None
        self._resume()

    @property
    def was_interrupted(self) -> bool:
        return self._greenlet.dead and self._outcome is None

    @contextmanager
    def beside(self) -> Iterator[None]:
        """Gives the task its turns whenever the body calls `until`."""
        token = _WAIT.set(self._take_turns)
        try:
            yield
        finally:
            _WAIT.reset(token)

    def finish(self) -> None:
        """Runs the task to its end. Any error is kept for `result`."""
        while not self._greenlet.dead:
            self._resume()

    def result(self) -> T:
        """Finishes the task, and returns what it returned or raises what it raised."""
        self.finish()
        if isinstance(self._outcome, Exception):
            raise self._outcome
        outcome: T = self._outcome
        return outcome

    def cancel(self) -> None:
        """Ends the task where it waits, and lets it clean up."""
        self._greenlet.throw()
        self.finish()

    def _run(self) -> None:
        _WAIT.set(self._pause)
        try:
            self._outcome = self._work()
        except Exception as error:
            self._outcome = error

    def _resume(self) -> None:
        self._greenlet.parent = greenlet.getcurrent()
        self._greenlet.switch()

    def _pause(self, is_ready: Callable[[], bool]) -> None:
        self._is_ready = is_ready
        assert self._greenlet.parent is not None
        self._greenlet.parent.switch()

    def _take_turns(self, is_ready: Callable[[], bool]) -> None:
        """The task goes first, since it is the one that keeps slow environments busy."""
        while not self._greenlet.dead:
            by_host = hosts.gather([self._is_ready(), is_ready()])
            tasks_turn, callers_turn = map(all, zip(*by_host, strict=True))
            if tasks_turn:
                self._resume()
            elif callers_turn:
                return
            else:
                time.sleep(_SECONDS_BETWEEN_LOOKS)
