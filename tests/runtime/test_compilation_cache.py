"""No host may load a program that the others' autotuner expects it to help compile."""

import jax
import numpy as np
import pytest
from jax import monitoring
from jax.experimental.compilation_cache import compilation_cache

from vagen_jax.config.groups import RuntimeConfig
from vagen_jax.runtime.compilation import keep_compiled_programs


@pytest.fixture
def cache_hits(monkeypatch):
    """Counts the programs that are loaded from a cache which keeps even the smallest."""
    least = "jax_persistent_cache_min_compile_time_secs"
    changed = least, "jax_compilation_cache_dir", "jax_enable_compilation_cache"
    before, hits = {name: getattr(jax.config, name) for name in changed}, []

    def note(event, **_):
        hits.extend([event] * event.endswith("/cache_hits"))

    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    jax.config.update(least, 0)
    monitoring.register_event_listener(note)
    yield hits
    monitoring.unregister_event_listener(note)
    for name, value in before.items():
        jax.config.update(name, value)
    compilation_cache.reset_cache()


@pytest.mark.parametrize("named_by_variable", [False, True])
@pytest.mark.parametrize(
    ("platform", "hosts", "is_loaded"), [("gpu", 2, False), ("gpu", 1, True), ("tpu", 2, True)]
)
def test_a_restart_loads_programs_unless_gpu_hosts_tune_together(
    platform, hosts, is_loaded, named_by_variable, cache_hits, tmp_path, monkeypatch
):
    def compile_afresh():
        jax.jit(lambda x: x @ x)(np.ones((3, 3), np.float32))

    config = RuntimeConfig(compilation_cache=str(tmp_path))
    keep_compiled_programs(config)
    compile_afresh()

    if named_by_variable:
        monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path))
    with monkeypatch.context() as pod:
        pod.setattr(jax, "process_count", lambda: hosts)
        pod.setattr(jax, "default_backend", lambda: platform)
        keep_compiled_programs(RuntimeConfig() if named_by_variable else config)
    compile_afresh()
    assert len(cache_hits) == is_loaded
