"""A table, in this process or another, behind a thread that can be given up on."""

import threading
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any

from vagen_jax.envs_host.workers.table import Method, Result, Table
from vagen_jax.envs_host.workers.worker import Worker
from vagen_jax.errors import first_line
from vagen_jax.rollout.host.protocol import Failure


class Seat:
    def __init__(self, is_isolated: bool) -> None:
        self.is_isolated, self._has_left = is_isolated, False
        self._worker = Worker() if is_isolated else None
        self._requests: SimpleQueue[tuple[Future[Result], Method, Any] | None] = SimpleQueue()
        # Not an executor, which would wait at exit for an environment that hangs.
        threading.Thread(target=self._serve, name="environment", daemon=True).start()

    @property
    def is_usable(self) -> bool:
        return not self._has_left and not (self._worker and self._worker.has_ended)

    def ask(self, method: Method, *arguments: Any) -> Future[Result]:
        answer: Future[Result] = Future()
        answer.set_running_or_notify_cancel()
        self._requests.put((answer, method, arguments))
        return answer

    def leave(self) -> None:
        """A process is killed. A thread cannot be, so it ends once its call returns."""
        self._has_left = True
        self._requests.put(None)
        if self._worker is not None:
            self._worker.kill()

    def _serve(self) -> None:
        table = self._worker or Table()
        while (request := self._requests.get()) is not None:
            answer, method, arguments = request
            try:
                answer.set_result(table.call(method, *arguments))
            except BaseException as error:  # Such as running out of file descriptors.
                self._has_left = True
                cause = f"{type(error).__name__}: {first_line(error)}"
                answer.set_result(Failure(cause, is_outage=isinstance(error, OSError)))
        table.clear()


class Seats:
    """Lends seats out and takes them back, since a process is slow to start."""

    def __init__(self) -> None:
        self._spare: dict[bool, list[Seat]] = {False: [], True: []}

    def take(self, is_isolated: bool) -> Seat:
        spare = self._spare[is_isolated]
        return spare.pop() if spare else Seat(is_isolated)

    def give_back(self, seat: Seat) -> None:
        if seat.is_usable:
            self._spare[seat.is_isolated].append(seat)
        else:
            seat.leave()

    def close(self) -> None:
        for spare in self._spare.values():
            while spare:
                spare.pop().leave()
