"""What the `runtime` keys ask of JAX."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import jax
from jax.experimental.compilation_cache import compilation_cache

from vagen_jax.config.groups import RuntimeConfig


def keep_compiled_programs(config: RuntimeConfig) -> None:
    """JAX's own variable wins, since a cluster's administrator may have set it."""
    if config.compilation_cache is not None and not os.environ.get("JAX_COMPILATION_CACHE_DIR"):
        compilation_cache.set_cache_dir(os.path.expanduser(config.compilation_cache))
        compilation_cache.reset_cache()  # It has been found absent if anything was compiled.


@contextmanager
def profiled(is_wanted: bool, folder: Path) -> Iterator[None]:
    if not is_wanted:
        yield
        return
    with jax.profiler.trace(folder):
        yield
