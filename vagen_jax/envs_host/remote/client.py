"""An environment on a server that speaks VAGEN's protocol."""

import asyncio
import itertools
import os
import random
from contextlib import suppress
from functools import cache
from typing import Any

import httpx

from vagen_jax.envs_host.base import GymImageEnv, Info, Obs, make_obs
from vagen_jax.envs_host.remote import wire
from vagen_jax.envs_host.remote.settings import KEY_VARIABLE, ClientConfig, checked_key, for_server
from vagen_jax.errors import first_line, printable
from vagen_jax.inputs.pictures import read_picture

MAX_REPLY_BYTES = 64 * 2**20
_BUSY = (429, 502, 503, 504)
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout)
_connections = itertools.count()
_trusted = cache(httpx.create_ssl_context)  # Reading the certificates is slow.


class ServerError(RuntimeError):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class ServerLostError(ServerError, ConnectionError):
    """The server is out of reach, busy or restarted, whatever was asked of it."""


class RemoteEnv(GymImageEnv):
    """Only the server that opened an episode holds it, so only connecting fails over."""

    def __init__(self, env_config: dict[str, Any]) -> None:
        self._settings = settings = ClientConfig.among(env_config)
        super().__init__(for_server(env_config))
        urls, first = settings.urls(), next(_connections)
        self._urls = [urls[(first + place) % len(urls)] for place in range(len(urls))]
        self._url, self._session = self._urls[0], None
        key = checked_key(settings.token or os.environ.get(KEY_VARIABLE))
        self._client = httpx.AsyncClient(
            headers={wire.KEY_HEADER: key} if key else {},
            timeout=settings.timeout,
            verify=_trusted(),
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
        """Our own addition to the protocol."""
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
        settings, is_connecting = self._settings, method == "connect"
        for attempt in itertools.count():
            if is_connecting:
                rotated = max(attempt + 1 - max(settings.failover_after_failures, 1), 0)
                self._url = self._urls[rotated % len(self._urls)]
            try:
                data, files = await self._post("connect" if is_connecting else "call", request)
                break
            except (httpx.HTTPError, ServerError) as error:
                cause = f"{self._url}: {first_line(error) or type(error).__name__}"
                if attempt >= settings.retries or not _may_repeat(method, error):
                    raise (ServerLostError if _is_outage(error) else ServerError)(cause) from None
            if settings.log_retries:
                print(printable(f"retrying {method}, after {cause}"), flush=True)
            jitter = settings.backoff_jitter_min + settings.backoff_jitter_range * random.random()
            await asyncio.sleep(min(settings.backoff * 2**attempt * jitter, settings.max_delay))
        text: Any = data.get("obs")
        return make_obs(text, [read_picture(file, wire.IMAGE_FORMATS) for file in files]), data

    async def _post(
        self, route: str, request: dict[str, Any]
    ) -> tuple[dict[str, Any], list[bytes]]:
        content_type, content = wire.encode("form-data", request)
        url, headers, body = f"{self._url}/{route}", {"Content-Type": content_type}, bytearray()
        async with self._client.stream("POST", url, content=content, headers=headers) as reply:
            async for chunk in reply.aiter_bytes():
                body += chunk
                if len(body) > MAX_REPLY_BYTES:
                    raise ServerError(f"a reply is larger than {MAX_REPLY_BYTES >> 20} MiB")
        if reply.status_code != 200:
            said = body[:300].decode(errors="replace")
            raise ServerError(f"status {reply.status_code}, {said}", reply.status_code)
        return wire.decode(reply.headers.get("Content-Type", ""), bytes(body))


def _is_outage(error: Exception) -> bool:
    """A reply may have made the environment hang or raise, so a time-out or a 500 is none."""
    if isinstance(error, ServerError):
        return error.status in (401, 403, 404, 429, 502, 503)
    return not isinstance(error, httpx.ReadTimeout)


def _may_repeat(method: str, error: Exception) -> bool:
    """A step that may have arrived may have run, whatever came back."""
    if method in ("step", "close"):
        return method == "step" and isinstance(error, _NEVER_SENT)
    if method == "connect" and isinstance(error, httpx.ReadTimeout):
        return False  # Each would leave a session open.
    return error.status in _BUSY if isinstance(error, ServerError) else True
