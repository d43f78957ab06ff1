"""The client of VAGEN's remote protocol, as an environment."""

import itertools
import os
import random
from collections import deque
from contextlib import suppress
from functools import cache
from typing import Any

import httpx
import tenacity

from vagen_jax.envs_host.base import GymImageEnv, Info, Obs, make_obs
from vagen_jax.envs_host.remote import wire
from vagen_jax.envs_host.remote.settings import KEY_VARIABLE, ClientConfig, checked_key, for_server
from vagen_jax.errors import first_line, printable
from vagen_jax.inputs.pictures import read_picture

MAX_REPLY_BYTES = 64 * 2**20
_BUSY = (429, 502, 503, 504)
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout)
_connections = itertools.count()
_ssl_context = cache(httpx.create_ssl_context)  # Reading the certificates is slow.


class ServerError(RuntimeError):
    """A request to the server failed. `status` is the HTTP status, if there was one."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class ServerLostError(ServerError, ConnectionError):
    """The server is out of reach, busy or restarted, whatever was asked of it."""


class RemoteEnv(GymImageEnv):
    """An environment that plays on a server, which `env.name=remote` selects.

    Episodes take turns among the URLs. Only the server that opened an episode holds it, so only
    connecting fails over.
    """

    def __init__(self, env_config: dict[str, Any]) -> None:
        self._settings = settings = ClientConfig.from_env_config(env_config)
        super().__init__(for_server(env_config))
        self._urls = deque(settings.urls())  # The first is the one in use.
        self._urls.rotate(-next(_connections))
        self._session: str | None = None
        key = checked_key(settings.token or os.environ.get(KEY_VARIABLE))
        self._client = httpx.AsyncClient(
            headers={wire.KEY_HEADER: key} if key else {},
            timeout=settings.timeout,
            verify=_ssl_context(),
            trust_env=False,
            # On a kept connection that the server has closed, nobody knows whether a step ran.
            limits=httpx.Limits(max_keepalive_connections=0),
        )

    async def reset(self, seed: int, split: str = "train") -> tuple[Obs, Info]:
        level = {"seed": seed} | ({} if split == "train" else {"split": split})
        if self._session is None:
            request = {"env_config": self.config, **level}
            request |= {"name": name} if (name := self._settings.served_name) else {}
            obs, data = await self._request("connect", request)
            self._session = data["session_id"]
        else:
            obs, data = await self._call("reset", **level)
        return obs, data.get("info", {})

    async def system_prompt(self) -> Obs:
        return (await self._call("system_prompt"))[0]

    async def step(self, action_str: str, cut_off: bool = False) -> tuple[Obs, float, bool, Info]:
        reply = {"action_str": action_str} | ({"cut_off": True} if cut_off else {})
        obs, data = await self._call("step", **reply)
        return obs, data["reward"], data["done"], data.get("info", {})

    async def expert_reply(self) -> str:
        """Returns the reply of the server's expert. VAGEN's own servers lack this method."""
        return (await self._call("expert_reply"))[1]["reply"]

    async def close(self) -> None:
        if self._session is not None:
            with suppress(ServerError):  # The server closes idle episodes in the end.
                await self._call("close")
        self._session = None
        await self._client.aclose()

    async def _call(self, method: str, **params: Any) -> tuple[Obs, dict[str, Any]]:
        request = {"session_id": self._session, "method": method, "params": params}
        return await self._request(method, request)

    async def _request(self, method: str, request: dict[str, Any]) -> tuple[Obs, dict[str, Any]]:
        """Sends a request, again where that is safe, and returns the observation and the data."""
        settings = self._settings
        jitter = settings.backoff_jitter_min + settings.backoff_jitter_range * random.random()
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception(lambda error: _may_retry(method, error)),
            stop=tenacity.stop_after_attempt(settings.retries + 1),
            wait=tenacity.wait_exponential(settings.backoff * jitter, max=settings.max_delay),
            before_sleep=lambda state: self._log_retry(method, state.outcome),
            reraise=True,
        )
        try:
            async for attempt in retrying:
                if method == "connect":
                    failures = attempt.retry_state.attempt_number - 1
                    if failures >= max(settings.failover_after_failures, 1):
                        self._urls.rotate(-1)
                with attempt:
                    data, files = await self._post(method, request)
        except (httpx.HTTPError, ServerError) as error:
            kind = ServerLostError if _is_outage(error) else ServerError
            raise kind(self._describe(error)) from None
        text: Any = data.get("obs")
        return make_obs(text, [read_picture(file, wire.IMAGE_FORMATS) for file in files]), data

    async def _post(
        self, method: str, request: dict[str, Any]
    ) -> tuple[dict[str, Any], list[bytes]]:
        content_type, content = wire.encode("form-data", request)
        url = f"{self._urls[0]}/{'connect' if method == 'connect' else 'call'}"
        headers = {"Content-Type": content_type}
        too_large = ServerError(f"a reply is larger than {MAX_REPLY_BYTES >> 20} MiB")
        async with self._client.stream("POST", url, content=content, headers=headers) as reply:
            body = await wire.read_body(reply.aiter_bytes(), MAX_REPLY_BYTES, too_large)
        if reply.status_code != 200:
            said = body[:300].decode(errors="replace")
            raise ServerError(f"status {reply.status_code}, {said}", reply.status_code)
        return wire.decode(reply.headers.get("Content-Type", ""), body)

    def _log_retry(self, method: str, outcome: Any) -> None:
        if self._settings.log_retries:
            cause = self._describe(outcome.exception())
            print(printable(f"retrying {method}, after {cause}"), flush=True)

    def _describe(self, error: BaseException) -> str:
        return f"{self._urls[0]}: {first_line(error) or type(error).__name__}"


def _is_outage(error: Exception) -> bool:
    """Returns whether the server is at fault, and not the model's reply.

    A reply may have made the environment hang or raise, so a time-out or a 500 is no outage.
    """
    if isinstance(error, ServerError):
        return error.status in (401, 403, 404, 429, 502, 503)
    return not isinstance(error, httpx.ReadTimeout)


def _may_retry(method: str, error: BaseException) -> bool:
    """Returns whether a call is safe to send again. A step that may have arrived may have run."""
    if method in ("step", "close"):
        return method == "step" and isinstance(error, _NEVER_SENT)
    if method == "connect" and isinstance(error, httpx.ReadTimeout):
        return False  # Each would leave a session open.
    if isinstance(error, ServerError):
        return error.status in _BUSY
    return isinstance(error, httpx.HTTPError)
