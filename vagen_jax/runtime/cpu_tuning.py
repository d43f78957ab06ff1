"""Process-wide settings that make a CPU faster. Only the command applies them."""

import ctypes
import os
import platform
import sys
from importlib.util import find_spec

_MAX_DEVICES = 4  # Beyond this a microbatch has too few episodes to go round.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -3, -4, -8  # From malloc.h.
_XLA_FLAGS = {
    # XLA's usual order recomputes every layer at once, so that remat saves no memory.
    "scheduler": "--xla_cpu_scheduler_type=CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    "vector_width": "--xla_cpu_prefer_vector_width=512",
}


def tune_for_cpu() -> bool:
    """Applies the settings that suit any model, unless JAX has been imported, which is too late.

    Returns:
        Whether JAX has yet to start, and will find only a CPU.
    """
    if "jax" in sys.modules:
        return False
    _one_device_per_core()
    # Otherwise glibc hands XLA's scratch buffers back, for every call to fault in again.
    _set_allocator({_M_MMAP_THRESHOLD: 2**25, _M_TRIM_THRESHOLD: 2**28})
    # An accelerator's plugin reads the same flags, and would abort on one that it does not know.
    if any(map(find_spec, ("jax_plugins", "libtpu"))):
        return False
    given = os.environ.get("XLA_FLAGS", "")
    ours = (flag for topic, flag in _XLA_FLAGS.items() if topic not in given)
    os.environ["XLA_FLAGS"] = " ".join([given, *ours]).strip()
    return True


def keep_large_buffers() -> None:
    """Makes glibc keep freed buffers of any size. It must be called before JAX starts its threads.

    Only glibc's first arena can, so all threads then share its lock. That slows a tiny model down.
    """
    _set_allocator({_M_ARENA_MAX: 1, _M_MMAP_MAX: 0, _M_TRIM_THRESHOLD: -1})


def _one_device_per_core() -> None:
    """Makes each core a device, since XLA spreads a batch better than a small model's work."""
    if "device_count" not in os.environ.get("XLA_FLAGS", ""):
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        os.environ.setdefault("JAX_NUM_CPU_DEVICES", str(min(cores or 1, _MAX_DEVICES)))


def _set_allocator(settings: dict[int, int]) -> None:
    if platform.libc_ver()[0] == "glibc":
        for setting, value in settings.items():
            ctypes.CDLL(None).mallopt(setting, value)
