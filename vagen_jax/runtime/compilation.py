"""Keeps compiled programs on disk, for the next run."""

import os

import jax
from jax.experimental.compilation_cache import compilation_cache

from vagen_jax.config.groups import RuntimeConfig
from vagen_jax.runtime.progress import say


def keep_compiled_programs(config: RuntimeConfig) -> None:
    """Turns on JAX's compilation cache, wherever that is safe.

    JAX's own variable names the folder if it is set, since a cluster's administrator may have.
    """
    inherited = os.environ.get("JAX_COMPILATION_CACHE_DIR")
    if _hosts_compile_together():
        jax.config.update("jax_enable_compilation_cache", False)
        if inherited or config.compilation_cache is not None:
            say("note: GPUs on several hosts compile together, so the compilation cache is off")
    elif config.compilation_cache is not None and not inherited:
        compilation_cache.set_cache_dir(os.path.expanduser(config.compilation_cache))
    else:
        return
    compilation_cache.reset_cache()  # JAX has made up its mind if anything was compiled.


def _hosts_compile_together() -> bool:
    """Tells whether XLA's GPU autotuner shares a program's kernels out, and waits for every host.

    A host that finds the program in its cache never sends its share, and the others wait a day.
    Only the first host writes to the cache, and even a shared folder may serve only some hosts,
    since a key depends on the host's view of the hardware. Switching the sharing off is no cure:
    hosts that tune alone can order their collectives differently, and deadlock on those instead.
    """
    return jax.process_count() > 1 and jax.default_backend() == "gpu"
