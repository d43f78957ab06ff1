"""Steps a batch of environments concurrently, each within a time limit."""

from collections.abc import Collection, Mapping, Sequence
from concurrent import futures
from typing import Any

from vagen_jax.envs_host.registry import is_isolated
from vagen_jax.envs_host.settings import HostConfig
from vagen_jax.envs_host.workers.seat import Seat, Seats
from vagen_jax.envs_host.workers.table import Method
from vagen_jax.errors import EnvironmentsFailed
from vagen_jax.rollout.host.protocol import Failure, Opening, Outcome, Task

CLOSE_SECONDS = 10.0


class Pool:
    def __init__(self, config: HostConfig) -> None:
        self._config, self._seats = config, Seats()
        self._taken: list[Seat] = []

    def reset(self, tasks: Sequence[Task]) -> list[Opening | Failure]:
        self.finish()
        try:
            for task in tasks:
                self._taken.append(self._seats.take(is_isolated(task.name, self._config.isolation)))
        except OSError as error:
            cause = f"no more processes can start ({error.strerror}); lower host.max_open"
            raise EnvironmentsFailed(cause) from None
        arguments = {index: (*task[:3], task.split) for index, task in enumerate(tasks)}
        return list(self._ask("reset", arguments, self._config.reset_timeout).values())

    def step(
        self, replies: Mapping[int, str], cut_off: Collection[int] = ()
    ) -> dict[int, Outcome | Failure]:
        arguments = {index: (reply, index in cut_off) for index, reply in replies.items()}
        return self._ask("step", arguments, self._config.step_timeout)

    def ask_expert(self, episodes: Collection[int]) -> dict[int, str | Failure]:
        return self._ask("expert_reply", dict.fromkeys(episodes, ()), self._config.step_timeout)

    def finish(self) -> None:
        open_ = {index: () for index, seat in enumerate(self._taken) if seat.is_usable}
        self._ask("close", open_, CLOSE_SECONDS)
        while self._taken:
            self._seats.give_back(self._taken.pop())

    def close(self) -> None:
        self.finish()
        self._seats.close()

    def _ask(
        self, method: Method, arguments: Mapping[int, tuple[Any, ...]], seconds: float
    ) -> dict[int, Any]:
        answers = {index: self._taken[index].ask(method, *own) for index, own in arguments.items()}
        done, _ = futures.wait(answers.values(), seconds)
        results = {}
        for index, answer in answers.items():
            results[index] = answer.result() if answer in done else timed_out(method, seconds)
            if answer not in done:
                self._taken[index].leave()
        return results


def timed_out(method: str, seconds: float) -> Failure:
    return Failure(f"{method} took more than {seconds:g} s")
