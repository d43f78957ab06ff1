"""Process-wide settings that make small models faster on a CPU. Only the command applies them."""

import ctypes
import os
import platform
import sys
from importlib.util import find_spec

_MAX_DEVICES = 4  # Beyond this a microbatch has too few rows to go round.
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # From glibc's malloc.h.
_XLA_FLAGS = {
    # XLA's usual order recomputes every layer at once, so that remat saves no memory.
    "scheduler": "--xla_cpu_scheduler_type=CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    "vector_width": "--xla_cpu_prefer_vector_width=512",
}


def tune_for_cpu() -> None:
    """Applies all the settings, unless JAX has been imported, after which it is too late."""
    if "jax" in sys.modules:
        return
    _one_device_per_core()
    # An accelerator's plugin reads the same flags, and would abort on one that it does not know.
    if not any(map(find_spec, ("jax_plugins", "libtpu"))):
        _keep_freed_memory()
        given = os.environ.get("XLA_FLAGS", "")
        ours = (flag for topic, flag in _XLA_FLAGS.items() if topic not in given)
        os.environ["XLA_FLAGS"] = " ".join([given, *ours]).strip()


def _one_device_per_core() -> None:
    """Makes each core a device, since XLA spreads a batch better than a small model's work."""
    if "device_count" not in os.environ.get("XLA_FLAGS", ""):
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        os.environ.setdefault("JAX_NUM_CPU_DEVICES", str(min(cores or 1, _MAX_DEVICES)))


def _keep_freed_memory() -> None:
    """Stops glibc handing XLA's scratch buffers back, for every call to fault in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 1)  # Any other arena maps each block of over 64 MiB anew.
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1)
