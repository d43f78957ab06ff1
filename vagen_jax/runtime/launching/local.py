"""Several processes on this machine's CPU, which talk over loopback as the hosts of a pod would."""

import os
import shlex
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from vagen_jax.runtime import cluster

_POLL_SECONDS = 0.1


def launch_locally(
    arguments: Sequence[str], hosts: int, devices: int, patience: int, dry_run: bool
) -> int:
    """Runs a command as several hosts, and returns the exit status of the first to fail, or 0."""
    command, port = [sys.executable, "-m", "vagen_jax", *arguments], _free_port()
    settings = [_settings(host, hosts, devices, port, patience) for host in range(hosts)]
    if dry_run:
        for each in settings:
            variables = (f"{name}={value}" for name, value in each.items())
            print(shlex.join(["env", *variables, *command]))
        return 0
    # In sessions of their own, or a terminal would send each a second Ctrl-C beside ours.
    processes = [
        subprocess.Popen(command, env=os.environ | each, start_new_session=True)
        for each in settings
    ]

    def pass_on(number: int, _: object) -> None:
        for process in processes:
            process.send_signal(signal.SIGTERM if number == signal.SIGHUP else number)

    passed = signal.SIGINT, signal.SIGTERM, signal.SIGHUP
    before = {number: signal.signal(number, pass_on) for number in passed}
    try:
        return _wait(processes, patience)
    finally:
        for process in processes:
            process.kill()
            process.wait()
        for number, handler in before.items():
            signal.signal(number, handler)


def _settings(host: int, hosts: int, devices: int, port: int, patience: int) -> dict[str, str]:
    """Returns the environment variables that make a process this host."""
    code = str(Path(__file__).resolve().parents[3])  # So that a checkout runs its own code.
    return {
        cluster.KIND: "local",
        cluster.COORDINATOR: f"127.0.0.1:{port}",
        cluster.HOSTS: str(hosts),
        cluster.HOST: str(host),
        cluster.PATIENCE: str(patience),
        "JAX_PLATFORMS": "cpu",
        "JAX_NUM_CPU_DEVICES": str(devices),
        "no_grpc_proxy": "127.0.0.1",
        "PYTHONPATH": os.pathsep.join(filter(None, (code, os.environ.get("PYTHONPATH")))),
    }


def _wait(processes: list[subprocess.Popen[bytes]], patience: int) -> int:
    """Waits for the hosts, and returns the exit status of the first to fail, or 0.

    Once one has failed, the others have twice `patience` seconds to notice it and say so.
    """
    first_failure, deadline = 0, float("inf")
    while True:
        statuses = [process.poll() for process in processes]
        if not first_failure and any(statuses):
            host = next(host for host, status in enumerate(statuses) if status)
            first_failure, deadline = statuses[host] or 0, time.monotonic() + 2 * patience
            if first_failure < 0:
                name = signal.Signals(-first_failure).name
                print(f"error: host {host} was ended by {name}", file=sys.stderr, flush=True)
        if None not in statuses or time.monotonic() > deadline:
            return 128 - first_failure if first_failure < 0 else first_failure
        time.sleep(_POLL_SECONDS)


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
