"""Steps a batch of environments concurrently, each within a time limit."""

import time
from collections.abc import Collection, Mapping, Sequence
from concurrent import futures
from typing import Any

from vagen_jax.envs_host.settings import HostConfig
from vagen_jax.envs_host.workers.runner import Method
from vagen_jax.envs_host.workers.worker import CLOSE_SECONDS, IdleWorkers, Worker
from vagen_jax.errors import EnvironmentsFailed
from vagen_jax.rollout.host.protocol import Failure, Opening, Outcome, Task
from vagen_jax.runtime import overlap


class Pool:
    """A batch of episodes, each in a worker of its own, much like Gymnasium's `AsyncVectorEnv`.

    Episodes are numbered in the order of their tasks. An environment that raises, hangs or dies
    gives a `Failure` in place of its result, and the others go on.

        with contextlib.closing(Pool(HostConfig())) as pool:
            [opening] = pool.reset([Task("my_envs:Echo", config={}, seed=0)])
            outcome = pool.step({0: "hello"})[0]
    """

    def __init__(self, config: HostConfig) -> None:
        self._config = config
        self._idle = IdleWorkers()
        self._workers: list[Worker] = []

    def reset(self, tasks: Sequence[Task]) -> list[Opening | Failure]:
        """Ends any earlier batch, and starts an episode for each task."""
        self.finish()
        try:
            for task in tasks:
                self._workers.append(self._idle.acquire(task.name, self._config.isolation))
        except OSError as error:
            overlap.until(lambda: True)  # As the other hosts do in their call.
            cause = f"no more processes can start ({error.strerror}); lower host.max_open"
            raise EnvironmentsFailed(cause) from None
        seconds = min(self._config.tool_timeout, self._config.step_timeout / 2)
        arguments = {i: (*t[:3], t.split, t.tools, seconds) for i, t in enumerate(tasks)}
        return list(self._call_all("reset", arguments, self._config.reset_timeout).values())

    def step(
        self, replies: Mapping[int, str], cut_off: Collection[int] = ()
    ) -> dict[int, Outcome | Failure]:
        """Steps each episode that has a reply. Those in `cut_off` ran out of tokens."""
        arguments = {index: (reply, index in cut_off) for index, reply in replies.items()}
        return self._call_all("step", arguments, self._config.step_timeout)

    def ask_expert(self, episodes: Collection[int]) -> dict[int, str | Failure]:
        """Returns the expert's next reply in each of these episodes."""
        arguments = dict.fromkeys(episodes, ())
        return self._call_all("expert_reply", arguments, self._config.step_timeout)

    def finish(self) -> None:
        """Closes the batch's environments, and keeps their workers for the next batch."""
        alive = {index: () for index, worker in enumerate(self._workers) if worker.is_alive}
        self._call_all("close", alive, CLOSE_SECONDS)
        while self._workers:
            self._idle.release(self._workers.pop())

    def close(self) -> None:
        """Closes the environments, and stops every worker."""
        self.finish()
        self._idle.close()

    def _call_all(
        self, method: Method, arguments: Mapping[int, tuple[Any, ...]], seconds: float
    ) -> dict[int, Any]:
        calls = {i: self._workers[i].submit(method, *own) for i, own in arguments.items()}
        end = time.monotonic() + seconds
        overlap.until(lambda: all(each.done() for each in calls.values()) or time.monotonic() > end)
        done, _ = futures.wait(calls.values(), end - time.monotonic())
        return {
            index: call.result() if call in done else self._workers[index].time_out(method, seconds)
            for index, call in calls.items()
        }
