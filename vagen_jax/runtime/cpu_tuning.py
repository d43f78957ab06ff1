"""Process-wide settings that make small models faster on a CPU. Only the command applies them."""

import ctypes
import os
import platform
import sys
from importlib.util import find_spec

_MAX_DEVICES = 4  # Beyond this a microbatch has too few rows to go round.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # From glibc's malloc.h.


def tune_for_cpu() -> None:
    """Applies all the settings, unless JAX has been imported, after which it is too late."""
    if "jax" not in sys.modules:
        _one_device_per_core()
        _keep_freed_memory()
        _schedule_for_memory()


def _one_device_per_core() -> None:
    """Makes each core a device, since XLA spreads a batch better than a small model's work."""
    if "device_count" not in os.environ.get("XLA_FLAGS", ""):
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        os.environ.setdefault("JAX_NUM_CPU_DEVICES", str(min(cores or 1, _MAX_DEVICES)))


def _keep_freed_memory() -> None:
    """Stops glibc handing XLA's scratch buffers back, for every call to fault in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 2**25)
        mallopt(_M_TRIM_THRESHOLD, 2**28)


def _schedule_for_memory() -> None:
    """Makes remat save memory. XLA's usual order on a CPU recomputes every layer at once."""
    flags = os.environ.get("XLA_FLAGS", "")
    # An accelerator's plugin reads the same flags, and would abort on one that it does not know.
    if "scheduler" not in flags and not any(map(find_spec, ("jax_plugins", "libtpu"))):
        ours = "--xla_cpu_scheduler_type=CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"
        os.environ["XLA_FLAGS"] = f"{flags} {ours}".strip()
