"""The episodes that a server holds open, and the protocol's methods on them."""

import asyncio
import secrets
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from fastapi import HTTPException
from pydantic import Field

from vagen_jax.envs_host.registry import TRUSTED_KEYS, plain_name, short_name
from vagen_jax.envs_host.workers.runner import Method
from vagen_jax.envs_host.workers.worker import CLOSE_SECONDS, IdleWorkers, Worker
from vagen_jax.errors import printable
from vagen_jax.inputs.settings import Settings
from vagen_jax.rollout.host.protocol import Failure, Observation


class Limits(Settings):
    """A server's limits, which the flags of `serve-env` set. Time-outs are in seconds."""

    max_sessions: int = Field(default=256, ge=1, le=4096)
    max_body_bytes: int = Field(default=2**20, ge=1)
    session_timeout: float = Field(default=3600.0, gt=0)
    call_timeout: float = Field(default=600.0, gt=0, le=10**6)


@dataclass
class _Session:
    """One client's environment, and the worker that runs it."""

    worker: Worker
    config: dict[str, Any]
    system: Observation | None = None  # None until the first reset.
    pending_calls: int = 0
    created_at: float = field(default_factory=time.time)
    last_access: float = field(default_factory=time.time)


class Sessions:
    """A server's open sessions. All methods run on its one event loop, so they need no lock.

    `connect` and `call` take a request's JSON object, and return the response's, whose `obs` is
    still an `Observation`. They refuse a request by raising `HTTPException`.
    """

    def __init__(self, name: str, defaults: Mapping[str, Any], limits: Limits) -> None:
        self._name, self._defaults, self.limits = name, dict(defaults), limits
        self._open: dict[str, _Session] = {}
        self._idle = IdleWorkers()

    async def connect(self, request: Mapping[str, Any]) -> dict[str, Any]:
        """Opens a session, and resets its environment if the request has a seed."""
        asked, served = _field(request, "env_config", dict, {}), short_name(self._name)
        if short_name(_field(request, "name", str, served)) != served:
            raise HTTPException(400, f"this server plays {served}")
        for key in TRUSTED_KEYS.get(plain_name(self._name), ()):
            if asked.get(key, self._defaults.get(key)) != self._defaults.get(key):
                raise HTTPException(400, f"only the server's own command line may set {key}")
        seed = None if request.get("seed") is None else _field(request, "seed", int)
        await self.close_idle()
        if len(self._open) >= self.limits.max_sessions:
            raise HTTPException(503, f"all {self.limits.max_sessions} sessions are in use")
        try:
            id_, worker = secrets.token_hex(16), self._idle.acquire(self._name, "auto")
        except OSError as error:
            raise HTTPException(503, f"cannot start a process: {error.strerror}") from None
        session = self._open[id_] = _Session(worker, self._defaults | asked)
        try:
            data = {} if seed is None else await self._reset(session, request)
        except HTTPException:
            await self.close(id_)
            raise
        return {"session_id": id_} | data

    async def call(self, request: Mapping[str, Any]) -> dict[str, Any]:
        """Runs the method that the request names in the request's session."""
        id_, method = _field(request, "session_id", str), _field(request, "method", str)
        params = _field(request, "params", dict, {})
        if (session := self._open.get(id_)) is None:
            raise HTTPException(404, "no such session")
        session.last_access = time.time()
        if method == "close":
            await self.close(id_)
            return {"closed": True}
        if method == "reset":
            return await self._reset(session, params)
        if method not in ("system_prompt", "step", "expert_reply"):
            raise HTTPException(500, f"unknown method {method[:80]!r}")
        if session.system is None:
            raise HTTPException(400, f"reset comes before {method}")
        if method == "system_prompt":
            return {"obs": session.system}
        if method == "expert_reply":
            return {"reply": await self._run(session, "expert_reply")}
        reply = _field(params, "action_str", str), _field(params, "cut_off", bool, False)
        obs, reward, done, info = await self._run(session, "step", *reply)
        return {"reward": reward, "done": done, "info": info, "obs": obs}

    def listing(self) -> dict[str, Any]:
        """Returns the body of `/sessions`, in VAGEN's layout."""
        now, timeout = time.time(), self.limits.session_timeout
        sessions = [
            {
                "session_id": id_,
                "created_at": each.created_at,
                "last_access": each.last_access,
                "idle_seconds": now - each.last_access,
                "will_timeout_in": max(each.last_access + timeout - now, 0),
            }
            for id_, each in self._open.items()
        ]
        limits = {"max_sessions": self.limits.max_sessions, "session_timeout": timeout}
        return {"num_sessions": len(sessions), **limits, "sessions": sessions}

    async def close(self, id_: str) -> None:
        if (session := self._open.pop(id_, None)) is None:
            return
        if session.pending_calls:  # Its answer, or its time limit, must not reach a new owner.
            session.worker.stop()
        elif session.worker.is_alive:
            await _call(session.worker, CLOSE_SECONDS, "close")
        self._idle.release(session.worker)

    async def close_idle(self) -> None:
        """Closes the sessions that no client has used within `session_timeout`."""
        since = time.time() - self.limits.session_timeout
        idle = [i for i, s in self._open.items() if s.last_access < since and not s.pending_calls]
        await asyncio.gather(*map(self.close, idle))

    async def close_all(self) -> None:
        await asyncio.gather(*map(self.close, list(self._open)))
        self._idle.close()

    async def _reset(self, session: _Session, asked: Mapping[str, Any]) -> dict[str, Any]:
        seed, split = _field(asked, "seed", int), _field(asked, "split", str, "train")
        if split not in ("train", "val"):
            raise HTTPException(400, "split should be train or val")
        session.system = None
        session.system, obs, info = await self._run(
            session, "reset", self._name, session.config, seed, split
        )
        return {"info": info, "obs": obs}

    async def _run(self, session: _Session, method: Method, *arguments: Any) -> Any:
        if not session.worker.is_alive:
            raise HTTPException(500, "this session's environment has hung or died")
        session.pending_calls += 1
        try:
            result = await _call(session.worker, self.limits.call_timeout, method, *arguments)
        finally:
            session.pending_calls -= 1
            session.last_access = time.time()
        if isinstance(result, Failure):
            if result.traceback:  # It shows the server's code, so it stays here.
                print(printable(result.traceback), file=sys.stderr, flush=True)
            raise HTTPException(502 if result.is_outage and method == "step" else 500, result.cause)
        return result


async def _call(worker: Worker, seconds: float, method: Method, *arguments: Any) -> Any:
    future = asyncio.wrap_future(worker.submit(method, *arguments))
    try:
        return await asyncio.wait_for(future, seconds)
    except TimeoutError:
        return worker.time_out(method, seconds)


def _field(message: Mapping[str, Any], key: str, kind: type, default: Any = None) -> Any:
    """Returns a request's value for `key`, and refuses the request if it has another type."""
    value = default if message.get(key) is None else message[key]
    if type(value) is not kind:
        raise HTTPException(400, f"{key} is missing, or is not of type {kind.__name__}")
    return value
