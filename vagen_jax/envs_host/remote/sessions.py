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

from vagen_jax.envs_host.registry import TRUSTED_KEYS, is_isolated, plain_name, short_name
from vagen_jax.envs_host.workers.pool import CLOSE_SECONDS, timed_out
from vagen_jax.envs_host.workers.seat import Seat, Seats
from vagen_jax.envs_host.workers.table import Method
from vagen_jax.errors import printable
from vagen_jax.inputs.settings import Settings
from vagen_jax.rollout.host.protocol import Failure, Observation

Answer = tuple[dict[str, Any], Observation | None]


class Limits(Settings):
    max_sessions: int = Field(default=256, ge=1, le=4096)
    max_body_bytes: int = Field(default=2**20, ge=1)
    session_timeout: float = Field(default=3600.0, gt=0)
    call_timeout: float = Field(default=600.0, gt=0, le=10**6)


@dataclass
class _Session:
    seat: Seat
    config: dict[str, Any]
    system: Observation | None = None  # None until the first reset.
    calls_under_way: int = 0
    created_at: float = field(default_factory=time.time)
    last_access: float = field(default_factory=time.time)


class Sessions:
    """All its methods run on the server's one event loop."""

    def __init__(self, name: str, defaults: Mapping[str, Any], limits: Limits) -> None:
        self._name, self._defaults, self.limits = name, dict(defaults), limits
        self._open: dict[str, _Session] = {}
        self._seats = Seats()

    async def connect(self, request: Mapping[str, Any]) -> Answer:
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
            id_, seat = secrets.token_hex(16), self._seats.take(is_isolated(self._name, "auto"))
        except OSError as error:
            raise HTTPException(503, f"cannot start a process: {error.strerror}") from None
        session = self._open[id_] = _Session(seat, self._defaults | asked)
        try:
            data, shown = ({}, None) if seed is None else await self._reset(session, request)
        except HTTPException:
            await self.close(id_)
            raise
        return {"session_id": id_} | data, shown

    async def call(self, request: Mapping[str, Any]) -> Answer:
        id_, method = _field(request, "session_id", str), _field(request, "method", str)
        params = _field(request, "params", dict, {})
        if (session := self._open.get(id_)) is None:
            raise HTTPException(404, "no such session")
        session.last_access = time.time()
        if method == "close":
            await self.close(id_)
            return {"closed": True}, None
        if method == "reset":
            return await self._reset(session, params)
        if method not in ("system_prompt", "step", "expert_reply"):
            raise HTTPException(500, f"unknown method {method[:80]!r}")
        if session.system is None:
            raise HTTPException(400, f"reset comes before {method}")
        if method == "system_prompt":
            return {}, session.system
        if method == "expert_reply":
            return {"reply": await self._ask(session, "expert_reply")}, None
        reply = _field(params, "action_str", str), _field(params, "cut_off", bool, False)
        shown, reward, done, info = await self._ask(session, "step", *reply)
        return {"reward": reward, "done": done, "info": info}, shown

    def listing(self) -> dict[str, Any]:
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
        if session.calls_under_way:  # Its answer, or its time limit, must not reach a new owner.
            session.seat.leave()
        elif session.seat.is_usable:
            await _answer(session.seat, CLOSE_SECONDS, "close")
        self._seats.give_back(session.seat)

    async def close_idle(self) -> None:
        since = time.time() - self.limits.session_timeout
        idle = [i for i, s in self._open.items() if s.last_access < since and not s.calls_under_way]
        await asyncio.gather(*map(self.close, idle))

    async def close_all(self) -> None:
        await asyncio.gather(*map(self.close, list(self._open)))
        self._seats.close()

    async def _reset(self, session: _Session, asked: Mapping[str, Any]) -> Answer:
        seed, split = _field(asked, "seed", int), _field(asked, "split", str, "train")
        if split not in ("train", "val"):
            raise HTTPException(400, "split should be train or val")
        session.system = None
        session.system, shown, info = await self._ask(
            session, "reset", self._name, session.config, seed, split
        )
        return {"info": info}, shown

    async def _ask(self, session: _Session, method: Method, *arguments: Any) -> Any:
        if not session.seat.is_usable:
            raise HTTPException(500, "this session's environment has hung or died")
        session.calls_under_way += 1
        try:
            result = await _answer(session.seat, self.limits.call_timeout, method, *arguments)
        finally:
            session.calls_under_way, session.last_access = session.calls_under_way - 1, time.time()
        if isinstance(result, Failure):
            if result.traceback:  # It shows the server's code, so it stays here.
                print(printable(result.traceback), file=sys.stderr, flush=True)
            raise HTTPException(502 if result.is_outage and method == "step" else 500, result.cause)
        return result


async def _answer(seat: Seat, seconds: float, method: Method, *arguments: Any) -> Any:
    try:
        return await asyncio.wait_for(asyncio.wrap_future(seat.ask(method, *arguments)), seconds)
    except TimeoutError:
        seat.leave()
        return timed_out(method, seconds)


def _field(message: Mapping[str, Any], key: str, kind: type, default: Any = None) -> Any:
    value = default if message.get(key) is None else message[key]
    if type(value) is not kind:
        raise HTTPException(400, f"{key} is missing, or is not of type {kind.__name__}")
    return value
