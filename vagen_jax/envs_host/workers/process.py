"""Runs environments in a subprocess, which ends with its parent however that ends.

Messages are JSON and raw pixels, never pickles. The subprocess runs this module, so nothing that it
imports may load JAX or pydantic.
"""

import fcntl
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from vagen_jax.envs_host.workers import messages
from vagen_jax.envs_host.workers.runner import EnvRunner, Method, Result
from vagen_jax.rollout.host.protocol import Failure


class SubprocessRunner:
    """An `EnvRunner` in a subprocess, with the same `call` and `shutdown`."""

    def __init__(self) -> None:
        (ours, theirs), (watched, self._lifeline) = socket.socketpair(), os.pipe()
        path = os.pathsep.join(os.path.abspath(folder) for folder in sys.path)
        with ours, theirs, open(watched, "rb"):
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno()), str(watched)],
                stdin=subprocess.DEVNULL,
                pass_fds=(theirs.fileno(), watched),
                # The accelerators are the trainer's.
                env=os.environ | {"PYTHONPATH": path, "JAX_PLATFORMS": "cpu"},
                # Its own group, so that what it starts can be ended too, and Ctrl-C spares it.
                start_new_session=True,
            )
            self._connection = Connection(ours.detach())
        self._kill_lock = threading.Lock()

    @property
    def has_ended(self) -> bool:
        return self._process.returncode is not None

    def call(self, method: Method, *arguments: Any) -> Result:
        """Makes the call in the subprocess, and returns a `Failure` if that dies."""
        try:
            self._connection.send_bytes(json.dumps([method, *arguments]).encode())
            return messages.decoded(self._connection.recv_bytes)
        except (EOFError, OSError):
            self.kill()
            return Failure(f"its process died in {method}, with status {self._process.returncode}")

    def shutdown(self) -> None:
        self.kill()
        self._connection.close()

    def kill(self) -> None:
        """Kills the subprocess and all that it started. It is safe to call from any thread."""
        with self._kill_lock:
            if not self.has_ended:
                with suppress(ProcessLookupError, PermissionError):  # macOS, once it has died.
                    os.killpg(self._process.pid, signal.SIGKILL)
                self._process.wait()
                os.close(self._lifeline)


def _end_with_parent(lifeline: int) -> None:
    """Kills this process group once the `lifeline` pipe closes. Only the parent holds it open."""
    if hasattr(fcntl, "F_SETSIG"):  # Linux then acts even if this process is stuck in C code.
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)

    def watch() -> None:
        os.read(lifeline, 1)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()


def _serve(channel: int, lifeline: int) -> None:
    os.set_inheritable(channel, False)
    _end_with_parent(lifeline)
    connection, runner = Connection(channel), EnvRunner()
    with suppress(EOFError, OSError):
        while True:
            for part in messages.encoded(runner.call(*json.loads(connection.recv_bytes()))):
                connection.send_bytes(part)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    _serve(*map(int, sys.argv[1:]))
