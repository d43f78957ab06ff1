"""Runs one environment at a time, and turns whatever goes wrong in it into a `Failure`."""

import asyncio
import copy
import inspect
import socket
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Literal

from vagen_jax.envs_host.contract import BrokenContract, read_opening, read_outcome
from vagen_jax.envs_host.registry import WITH_SPLIT_KEY, environment_class, plain_name
from vagen_jax.errors import InputError, first_line
from vagen_jax.rollout.host.protocol import Failure, Opening, Outcome

Method = Literal["reset", "step", "expert_reply", "close"]
Result = Opening | Outcome | Failure | str | None
_LONGEST_TRACEBACK = 8000


class Table:
    """It has an event loop of its own, so an environment that blocks holds up no other."""

    def __init__(self) -> None:
        self._runner = asyncio.Runner()
        self._env: Any = None

    def call(self, method: Method, *arguments: Any) -> Result:
        return self._runner.run(self._guarded(method, arguments))

    def clear(self) -> None:
        self.call("close")
        self._runner.close()

    async def _guarded(self, method: Method, arguments: tuple[Any, ...]) -> Result:
        try:
            return await getattr(self, f"_{method}")(*arguments)
        except (InputError, BrokenContract) as error:
            return Failure(first_line(error))
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            cause = f"{method} raised {type(error).__name__}: {first_line(error)}"
            trace = traceback.format_exc()[-_LONGEST_TRACEBACK:].encode(errors="replace").decode()
            return Failure(cause.removesuffix(": "), _is_lost_connection(error), trace)

    async def _reset(
        self, name: str, config: Mapping[str, Any], seed: int, split: str = "train"
    ) -> Opening:
        with suppress(Exception):
            await self._close()
        usual = {"split": split} if plain_name(name) in WITH_SPLIT_KEY else {}
        self._env = env = environment_class(name)(usual | copy.deepcopy(dict(config)))
        first = await _result(env.reset(seed, **_if_taken(env.reset, split=split)))
        return read_opening(first, await _result(env.system_prompt()))

    async def _step(self, reply: str, cut_off: bool = False) -> Outcome:
        step = self._env.step
        return read_outcome(await _result(step(reply, **_if_taken(step, cut_off=cut_off))))

    async def _expert_reply(self) -> str | Failure:
        with suppress(NotImplementedError):
            if (ask := getattr(self._env, "expert_reply", None)) is not None:
                if not isinstance(reply := await _result(ask()), str):
                    raise BrokenContract("expert_reply should return text")
                return reply.encode(errors="replace").decode()
        return Failure("it has no expert")

    async def _close(self) -> None:
        env, self._env = self._env, None
        if env is not None:
            await _result(env.close())


def _is_lost_connection(error: BaseException | None) -> bool:
    """An HTTP library wraps it in an error of its own. A broken pipe leads to a local process."""
    if error is None or isinstance(error, BrokenPipeError):
        return False
    is_lost = isinstance(error, ConnectionError | socket.gaierror)
    return is_lost or _is_lost_connection(error.__cause__ or error.__context__)


def _if_taken(method: Callable[..., Any], **offered: Any) -> dict[str, Any]:
    """Returns the arguments that `method` names. VAGEN's contract has none of them."""
    return {name: offered[name] for name in offered.keys() & inspect.signature(method).parameters}


async def _result(returned: Any) -> Any:
    """The methods of VAGEN's first generation are not async."""
    return await returned if inspect.isawaitable(returned) else returned
