"""Serves one kind of environment over HTTP, to our client or VAGEN's."""

import asyncio
import ipaddress
import os
import secrets
import socket
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, closing
from typing import Any

import uvicorn
from fastapi import Depends, FastAPI, HTTPException, Request, Response

from vagen_jax.envs_host.registry import import_path, plain_name
from vagen_jax.envs_host.remote import wire
from vagen_jax.envs_host.remote.sessions import Limits, Sessions
from vagen_jax.envs_host.remote.settings import KEY_VARIABLE, checked_key
from vagen_jax.envs_host.settings import HostConfig, HostEnvConfig
from vagen_jax.envs_host.workers.pool import Pool
from vagen_jax.errors import InputError
from vagen_jax.rollout.host.protocol import Failure, Task

_SWEEP_SECONDS = 60


def serve(name: str, defaults: Mapping[str, Any], host: str, port: int, limits: Limits) -> None:
    """Serves an environment until SIGTERM or Ctrl-C. A client's `env_config` overrides `defaults`.

    It first starts one episode, and raises `InputError` if that fails.
    """
    import_path(name)
    if plain_name(name) == "remote":
        raise InputError("a remote environment has a server already")
    HostEnvConfig.parse({"name": name, "config": dict(defaults)})
    key = checked_key(os.environ.get(KEY_VARIABLE))
    with _bind(host, port, key) as listener:
        with closing(Pool(HostConfig())) as pool:
            [opening] = pool.reset([Task(name, defaults, 0)])
        if isinstance(opening, Failure):
            raise InputError(f"{name} cannot start: {opening.in_full}")
        listener.listen(2048)
        address, port = listener.getsockname()[:2]
        address = f"[{address}]" if ":" in address else address
        print(f"serving {name} at http://{address}:{port}" + ", with a key" * bool(key), flush=True)
        # No access log, since the key may be in the query.
        app = make_app(Sessions(name, defaults, limits), key)
        config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=5)
        uvicorn.Server(config).run([listener])


def make_app(sessions: Sessions, key: str | None) -> FastAPI:
    """Returns the protocol's routes. With a `key`, all but `/health` need it."""

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        sweeper = asyncio.create_task(sweep())
        yield
        sweeper.cancel()
        await sessions.close_all()

    async def sweep() -> None:
        while True:
            await asyncio.sleep(min(_SWEEP_SECONDS, sessions.limits.session_timeout))
            await sessions.close_idle()

    async def authorise(request: Request) -> None:
        if "origin" in request.headers:  # Any web page may post a form to loopback.
            raise HTTPException(403, "this server does not answer web pages")
        given = request.headers.get(wire.KEY_HEADER) or request.query_params.get("token", "")
        if key is not None and not secrets.compare_digest(given.encode(), key.encode()):
            raise HTTPException(401, f"a wrong key, or none; the client reads {KEY_VARIABLE}")

    app, guarded = FastAPI(lifespan=lifespan, openapi_url=None), [Depends(authorise)]

    @app.get("/health")
    async def health() -> dict[str, Any]:
        return {"ok": True, "service": "gym-env-service", "max_inflight": "unlimited"}

    @app.get("/sessions", dependencies=guarded)
    async def listing() -> dict[str, Any]:
        return sessions.listing()

    @app.post("/connect", dependencies=guarded)
    async def connect(request: Request) -> Response:
        return _response(await sessions.connect(await _read(request, sessions.limits)))

    @app.post("/call", dependencies=guarded)
    async def call(request: Request) -> Response:
        return _response(await sessions.call(await _read(request, sessions.limits)))

    return app


async def _read(request: Request, limits: Limits) -> dict[str, Any]:
    """Returns a request's JSON object."""
    too_large = HTTPException(413, f"a body may have {limits.max_body_bytes} bytes")
    if int(request.headers.get("content-length", 0)) > limits.max_body_bytes:
        raise too_large
    body = await wire.read_body(request.stream(), limits.max_body_bytes, too_large)
    try:
        return wire.decode(request.headers.get("content-type", ""), body)[0]
    except wire.BadMessage as error:
        raise HTTPException(400, str(error)) from None


def _response(data: dict[str, Any]) -> Response:
    """Encodes a result. The images of its observation, if it has one, follow the JSON."""
    obs = data.get("obs")
    data, images = (data, ()) if obs is None else (data | {"obs": obs.text}, obs.images)
    content_type, content = wire.encode("mixed", data, images)
    return Response(content, media_type=content_type)


def _bind(host: str, port: int, key: str | None) -> socket.socket:
    """Returns a socket that is bound but not yet listening. Without a key, only on loopback."""
    try:
        address = ipaddress.ip_address("127.0.0.1" if host == "localhost" else host)
    except ValueError:
        raise InputError(f"--host should be an IP address, such as 0.0.0.0; got {host!r}") from None
    if key is None and not address.is_loopback:
        raise InputError(f"to serve beyond this machine, set a key in {KEY_VARIABLE}")
    listener = socket.socket(socket.AF_INET6 if address.version == 6 else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((str(address), port))
    except (OSError, OverflowError) as error:
        listener.close()
        raise InputError(f"cannot listen on {host}, port {port}: {error}") from None
    return listener
