"""Workers, each of which runs one environment at a time in a thread or a subprocess."""

import threading
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from vagen_jax.envs_host.registry import needs_subprocess
from vagen_jax.envs_host.workers.process import SubprocessRunner
from vagen_jax.envs_host.workers.runner import EnvRunner, Method, Result
from vagen_jax.errors import first_line
from vagen_jax.rollout.host.protocol import Failure

CLOSE_SECONDS = 10.0


class Worker:
    """A thread that makes calls to a runner in order, so that the caller can stop waiting.

    With `use_subprocess` the runner is in a subprocess, and the thread only passes messages to it.
    """

    def __init__(self, use_subprocess: bool) -> None:
        self.process = SubprocessRunner() if use_subprocess else None
        self._is_stopped = False
        self._requests: SimpleQueue[tuple[Future[Result], Method, Any] | None] = SimpleQueue()
        # Not an executor, which would wait at exit for an environment that hangs.
        threading.Thread(target=self._serve, name="environment", daemon=True).start()

    @property
    def is_alive(self) -> bool:
        return not self._is_stopped and not (self.process and self.process.has_ended)

    def submit(self, method: Method, *arguments: Any) -> Future[Result]:
        """Queues a call to the runner. Its future gives a `Failure` and never raises."""
        future: Future[Result] = Future()
        future.set_running_or_notify_cancel()
        self._requests.put((future, method, arguments))
        return future

    def stop(self) -> None:
        """Kills the subprocess, if any. A thread cannot be killed, so it ends after its call."""
        self._is_stopped = True
        self._requests.put(None)
        if self.process is not None:
            self.process.kill()

    def time_out(self, method: Method, seconds: float) -> Failure:
        """Stops the worker because a call took too long, and returns that call's `Failure`."""
        self.stop()
        return Failure(f"{method} took more than {seconds:g} s")

    def _serve(self) -> None:
        runner = self.process or EnvRunner()
        while (request := self._requests.get()) is not None:
            future, method, arguments = request
            try:
                future.set_result(runner.call(method, *arguments))
            except BaseException as error:  # Such as running out of file descriptors.
                self._is_stopped = True
                cause = f"{type(error).__name__}: {first_line(error)}"
                future.set_result(Failure(cause, is_outage=isinstance(error, OSError)))
        runner.shutdown()


class IdleWorkers:
    """Workers that are kept between episodes, since a process is slow to start."""

    def __init__(self) -> None:
        self._idle: dict[bool, list[Worker]] = {False: [], True: []}  # By `use_subprocess`.

    def acquire(self, env_name: str, isolation: str) -> Worker:
        """Returns an idle or new worker of the kind that this environment needs."""
        use_subprocess = needs_subprocess(env_name, isolation)
        idle = self._idle[use_subprocess]
        with suppress(IndexError):  # Not tested first, since threads may share this.
            return idle.pop()
        return Worker(use_subprocess)

    def release(self, worker: Worker) -> None:
        """Keeps a worker for another episode, unless it has hung or died."""
        if worker.is_alive:
            self._idle[worker.process is not None].append(worker)
        else:
            worker.stop()

    def close(self) -> None:
        for idle in self._idle.values():
            while idle:
                idle.pop().stop()
