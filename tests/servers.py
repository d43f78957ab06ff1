"""An environment server on loopback, in this process, so that it shares what is compiled."""

import socket
import threading
from contextlib import contextmanager

import uvicorn

from vagen_jax.envs_host.remote.server import make_app
from vagen_jax.envs_host.remote.sessions import Limits, Sessions


def serving(name, defaults=(), key=None, **limits):
    return running(make_app(Sessions(name, dict(defaults), Limits(**limits)), key))


@contextmanager
def running(app):
    # Configuring logging would close absl's handler, and with it pytest's captured stream.
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()
