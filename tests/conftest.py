import gc
import os
import shutil
import tempfile
from pathlib import Path

# Set before JAX loads, and inherited by the commands that tests start. Nothing here may look for
# a cluster, a hub or a tracking server.
os.environ.update(
    JAX_PLATFORMS="cpu",
    JAX_NUM_CPU_DEVICES="8",
    TPU_SKIP_MDS_QUERY="1",
    HF_HUB_OFFLINE="1",
    WANDB_MODE="offline",
    WANDB_ERROR_REPORTING="false",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_HUB_DISABLE_PROGRESS_BARS="1",
    OMP_NUM_THREADS="1",
    JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0.3",
)
# Most tests run a program once or twice, so compiling it quickly matters more.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")

import hypothesis  # noqa: E402
import pytest  # noqa: E402

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_configure(config):
    """All workers and commands of one test run share what they compile."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        folder = os.environ["JAX_COMPILATION_CACHE_DIR"] = tempfile.mkdtemp(prefix="vagen-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


def pytest_collection_modifyitems(items):
    """The slowest folders go first, so that the workers finish together."""
    items.sort(key=lambda item: item.path.parent.name not in ("runtime", "training"))


@pytest.fixture(autouse=True)
def _room_for_more_programs():
    """Each compiled kernel is mapped on its own, and XLA crashes at Linux's limit of 65,530."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 35_000:
        import jax

        jax.clear_caches()
        gc.collect()


@pytest.fixture
def hub(monkeypatch):
    from tests.fakes import fake_hub

    with fake_hub.serving(monkeypatch) as server:
        yield server


@pytest.fixture
def api(monkeypatch):
    from tests.fakes import fake_openai

    with fake_openai.serving(monkeypatch) as server:
        yield server


@pytest.fixture
def compilations():
    """The programs that JAX compiles, or fetches from its cache, while the test runs."""
    from jax import monitoring, random

    # A process's first key compiles, which would count against whichever test runs first.
    random.key(0)
    names = []

    def note(event, _seconds, **details):
        if event.endswith("backend_compile_duration"):
            names.append(details.get("fun_name"))

    monitoring.register_event_duration_secs_listener(note)
    yield names
    monitoring.unregister_event_duration_listener(note)
