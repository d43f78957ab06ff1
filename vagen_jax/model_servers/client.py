"""Sends batches of chats to any vendor's API, for the judge, the teacher and `evaluate` alike."""

import asyncio
import importlib
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Any, NamedTuple

from vagen_jax.errors import InputError, missing_extra
from vagen_jax.model_servers.access import Credentials
from vagen_jax.model_servers.completions import Completion
from vagen_jax.model_servers.failures import RequestFailed
from vagen_jax.model_servers.openai_chat import OpenAiChat, Send
from vagen_jax.model_servers.requester import Requester, run_coroutine

Connect = Callable[[], AbstractAsyncContextManager[Send]]
"""Opens a pool of connections, and yields the function that sends over it."""


class Vendor(NamedTuple):
    """A vendor's SDK, the extra that installs it, its environment variables and how to connect."""

    module: str
    extra: str
    key_variable: str
    url_variable: str
    connector: Callable[[Any, Credentials], Connect]


OPENAI = Vendor(
    module="openai",
    extra="api",
    key_variable="OPENAI_API_KEY",
    url_variable="OPENAI_BASE_URL",
    connector=lambda config, access: OpenAiChat(config, access).connect,
)


class Client:
    """A client of one model behind an API. A request that fails is returned, and not raised.

    `config` holds the keys of `group`: `api`, `judge` or `teacher`. Messages name those keys, and
    `asked_by`, the setting that needs the server:

        client = Client(OPENAI, config.teacher, "teacher", "teacher.model")
        [completion] = client([([{"role": "user", "content": "Hello"}], 100)])
    """

    def __init__(self, vendor: Vendor, config: Any, group: str, asked_by: str) -> None:
        try:
            importlib.import_module(vendor.module)
        except ImportError:
            raise missing_extra(asked_by, vendor.extra) from None
        if config.model is None:
            raise InputError(f"{asked_by} needs {group}.model, the server's name for the model")
        key_variable = config.api_key_env or vendor.key_variable
        self.access = Credentials.find(config, key_variable, vendor.url_variable, group, asked_by)
        self._config, self._connect = config, vendor.connector(config, self.access)
        self._request = Requester(self.access, config.retries, group)

    def __call__(self, requests: Sequence[tuple[Any, int]]) -> list[Completion | RequestFailed]:
        """Answers each chat within its limit of tokens, and all of them within the deadline."""
        return run_coroutine(self._ask_all(requests))

    async def _ask_all(
        self, requests: Sequence[tuple[Any, int]]
    ) -> list[Completion | RequestFailed]:
        in_flight = asyncio.Semaphore(self._config.concurrency)

        async def ask(request: tuple[Any, int]) -> Completion | RequestFailed:
            async with in_flight:
                return await self._request(partial(send, *request), deadline)

        async with self._connect() as send:
            deadline = asyncio.get_running_loop().time() + self._config.deadline
            return await asyncio.gather(*map(ask, requests))
