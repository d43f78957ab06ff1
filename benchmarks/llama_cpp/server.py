"""Runs `llama-server` on a free loopback port, for as long as a `with` block lasts."""

import ctypes
import os
import platform
import re
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import httpx

from vagen_jax.runtime.accelerators import GIB

_HOST = "127.0.0.1"
_SECONDS_TO_START = 600
_PR_SET_PDEATHSIG = 1  # From Linux's prctl.h.


class Server(NamedTuple):
    """A running server."""

    process: subprocess.Popen[bytes]
    client: httpx.Client
    log: Path

    def complete(self, **request: Any) -> list[dict[str, Any]]:
        """Returns each completion of a request, in the order of its prompts."""
        response = self.client.post("/completion", json=request)
        if response.is_error:
            raise RuntimeError(f"llama-server refused a request: {response.text}")
        results = response.json()
        return results if isinstance(results, list) else [results]

    def peak_gib(self) -> float:
        """Returns the most memory that it has held, or zero on a system other than Linux."""
        if sys.platform != "linux":
            return 0.0
        # `getrusage` would count what this process held when it started the server.
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.findall(r"VmHWM:\s*(\d+) kB", status)[0]) * 1024 / GIB

    def lacks_avx(self) -> bool:
        """Tells whether it was built for any x86 processor at all, which makes it much slower."""
        features = re.findall(r"system_info.*", self.log.read_text(errors="replace"))
        return platform.machine() == "x86_64" and any("AVX" not in line for line in features)


@contextmanager
def serving(options: Mapping[str, object], marker: str, log: Path) -> Iterator[Server]:
    """Yields a server that is ready. An option whose value is True is a bare flag."""
    with socket.create_server((_HOST, 0)) as probe:
        port = probe.getsockname()[1]
    command = ["llama-server", "--host", _HOST, "--port", str(port), "--offline", "--no-webui"]
    for name, value in options.items():
        command += [f"--{name}"] if value is True else [f"--{name}", str(value)]
    # The server also takes options from its environment, and the user's would change the work.
    environment = {name: text for name, text in os.environ.items() if not name.startswith("LLAMA_")}
    with log.open("wb") as output:
        process = subprocess.Popen(
            command,
            env=environment | {"LLAMA_MEDIA_MARKER": marker},
            stdout=output,
            stderr=output,
            preexec_fn=_end_with_parent if sys.platform == "linux" else None,
        )
    try:
        url, limits = f"http://{_HOST}:{port}", httpx.Limits(max_connections=None)
        with httpx.Client(base_url=url, timeout=None, limits=limits, trust_env=False) as client:
            server = Server(process, client, log)
            _wait_until_ready(server)
            yield server
    finally:
        process.kill()  # It has nothing to save.
        process.wait()


def _end_with_parent() -> None:
    """Has Linux end the server even if this process is killed, when no `finally` runs."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _wait_until_ready(server: Server) -> None:
    deadline = time.monotonic() + _SECONDS_TO_START
    while server.process.poll() is None and time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if server.client.get("/health", timeout=5).is_success:
                return
        time.sleep(0.1)
    said = server.log.read_text(errors="replace")[-1000:]
    raise RuntimeError(f"llama-server did not start: {said}")
