"""Calls an environment's methods, and turns whatever goes wrong in them into a `Failure`."""

import asyncio
import copy
import inspect
import socket
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal

from vagen_jax.envs_host.contract import ContractError, read_opening, read_outcome, valid_utf8
from vagen_jax.envs_host.registry import WITH_SPLIT_KEY, environment_class, plain_name
from vagen_jax.errors import InputError, first_line
from vagen_jax.rollout.host.protocol import Failure, Opening, Outcome

Method = Literal["reset", "step", "expert_reply", "close"]
Result = Opening | Outcome | Failure | str | None
_MAX_TRACEBACK = 8000


class EnvRunner:
    """Runs one environment at a time in the calling thread.

    It has an event loop of its own, so an environment that blocks holds up no other.
    """

    def __init__(self) -> None:
        self._loop = asyncio.Runner()
        self._env: Any = None
        self._tools: Any = None

    def call(self, method: Method, *arguments: Any) -> Result:
        """Runs `_reset`, `_step`, `_expert_reply` or `_close`. An error becomes a `Failure`."""
        try:
            if method == "reset":  # Outside our loop, since a module may run one as it is imported.
                environment_class(arguments[0])
            return self._loop.run(getattr(self, f"_{method}")(*arguments))
        except (InputError, ContractError) as error:
            return Failure(first_line(error))
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            cause = f"{method} raised {type(error).__name__}: {first_line(error)}"
            trace = valid_utf8(traceback.format_exc()[-_MAX_TRACEBACK:])
            return Failure(cause.removesuffix(": "), _is_lost_connection(error), trace)

    def shutdown(self) -> None:
        """Closes the environment and the event loop."""
        self.call("close")
        self._loop.close()

    async def _reset(
        self,
        name: str,
        config: Mapping[str, Any],
        seed: int,
        split: str = "train",
        tools: Sequence[str] = (),
        tool_timeout: float = 0.0,
    ) -> Opening:
        with suppress(Exception):
            await self._close()
        defaults = {"split": split} if plain_name(name) in WITH_SPLIT_KEY else {}
        self._env = env = environment_class(name)(defaults | copy.deepcopy(dict(config)))
        first = await _maybe_await(env.reset(seed, **_accepted(env.reset, split=split)))
        opening, self._tools = read_opening(first, await _maybe_await(env.system_prompt())), None
        if tools:
            from vagen_jax.envs_host.tools.running import Tools  # It loads pydantic.

            self._tools = Tools(tools, tool_timeout)
            self._tools.note(opening.system)
            self._tools.note(opening.observation)
        return opening

    async def _step(self, reply: str, cut_off: bool = False) -> Outcome:
        if self._tools and (results := self._tools.answer(reply)):
            return results
        step = self._env.step
        outcome = read_outcome(await _maybe_await(step(reply, **_accepted(step, cut_off=cut_off))))
        if self._tools:
            self._tools.note(outcome.observation)
        return outcome

    async def _expert_reply(self) -> str | Failure:
        with suppress(NotImplementedError):
            if (ask := getattr(self._env, "expert_reply", None)) is not None:
                if not isinstance(reply := await _maybe_await(ask()), str):
                    raise ContractError("expert_reply should return text")
                return valid_utf8(reply)
        return Failure("it has no expert")

    async def _close(self) -> None:
        env, self._env = self._env, None
        if env is not None:
            await _maybe_await(env.close())


def _is_lost_connection(error: BaseException | None) -> bool:
    """Returns whether an error, or any that it wraps as HTTP libraries do, is a lost connection.

    A broken pipe is not one, since it leads to a local process.
    """
    seen = []  # `raise error from error` makes a cycle.
    while error is not None and error not in seen and not isinstance(error, BrokenPipeError):
        if isinstance(error, ConnectionError | socket.gaierror):
            return True
        seen.append(error)
        error = error.__cause__ or error.__context__
    return False


def _accepted(method: Callable[..., Any], **offered: Any) -> dict[str, Any]:
    """Returns the keyword arguments that `method` names. VAGEN's interface has none of them."""
    return {name: offered[name] for name in offered.keys() & inspect.signature(method).parameters}


async def _maybe_await(returned: Any) -> Any:
    """Awaits a result if need be, since the methods of VAGEN's first generation are not async."""
    return await returned if inspect.isawaitable(returned) else returned
