"""Joins this process to the other hosts of its job, before anything starts JAX's backend.

`vagen-jax launch` says how, in environment variables. Without them nothing here looks for a
cluster, since JAX's detection may query a cloud's metadata server.
"""

import os
import sys
from threading import Thread
from typing import Any, NoReturn

from vagen_jax.errors import InputError, TrainingError, first_line, unknown_name

KIND, COORDINATOR, HOSTS, HOST = (
    f"VAGEN_{name}" for name in ("CLUSTER", "COORDINATOR", "HOSTS", "HOST")
)
PATIENCE = "VAGEN_PATIENCE"  # Seconds of silence after which a host counts as dead.
DEFAULT_PATIENCE = 100
_SECONDS_TO_PART = 3
GPU_MEMORY_SHARE = 0.92  # JAX's own default leaves a quarter unused.


def is_launched() -> bool:
    """Tells whether this process is one host of a job that `vagen-jax launch` started."""
    return KIND in os.environ


def join() -> None:
    """Sets JAX's share of GPU memory, and connects to the job's other hosts if there are any."""
    if "XLA_PYTHON_CLIENT_MEM_FRACTION" not in os.environ:  # Its old name. JAX refuses the pair.
        os.environ.setdefault("XLA_CLIENT_MEM_FRACTION", str(GPU_MEMORY_SHARE))
    if not is_launched():
        return
    import jax

    kind, patience = os.environ[KIND], _number(PATIENCE, DEFAULT_PATIENCE)
    options = _options(kind)
    # It would take SIGTERM for itself, and the run has its own way to stop.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(heartbeat_timeout_seconds=patience, **options)
    except (RuntimeError, ValueError) as error:
        cause = first_line(error)
        raise TrainingError(f"cannot join the job's other hosts: {cause}") from None
    if kind == "local":
        _keep_to_loopback()


def leave(status: int) -> NoReturn:
    """Exits after a failure. If all hosts have failed alike, they part in good order."""
    sys.stdout.flush()
    if "jax" in sys.modules:
        parting = Thread(target=sys.modules["jax"].distributed.shutdown, daemon=True)
        parting.start()
        parting.join(_SECONDS_TO_PART)
    os._exit(status)


def _options(kind: str) -> dict[str, Any]:
    if kind == "slurm":
        return {"cluster_detection_method": "slurm"}
    if kind == "tpu":
        return {}
    if kind not in ("local", "manual"):
        raise unknown_name(f"${KIND}", kind, ("local", "manual", "slurm", "tpu"))
    if not (address := os.environ.get(COORDINATOR)):
        raise InputError(f"${KIND}={kind} needs ${COORDINATOR}, the first host's address and port")
    return {
        "coordinator_address": address,
        "coordinator_bind_address": address if kind == "local" else None,
        "num_processes": _number(HOSTS),
        "process_id": _number(HOST),
        "cluster_detection_method": "deactivate",
    }


def _number(variable: str, default: int | None = None) -> int:
    try:
        return int(os.environ.get(variable, str(default)))
    except ValueError:
        raise InputError(f"${variable} must be a whole number") from None


def _keep_to_loopback() -> None:
    """Binds Gloo to 127.0.0.1. It would listen wherever the machine's name leads."""
    # JAX has no option for this.
    from jax._src import distributed, xla_bridge
    from jax._src.lib import _jax
    from jax.extend.backend import register_backend_factory

    client = distributed.global_state.client
    gloo = _jax.make_gloo_tcp_collectives(distributed_client=client, hostname="127.0.0.1")
    register_backend_factory("cpu", lambda: xla_bridge.make_cpu_client(gloo), fail_quietly=False)
