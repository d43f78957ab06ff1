"""Parts that end in every way that a real one can."""

import os
import signal
import subprocess
import sys
import time

from vagen_jax.runtime.verification.check import Check

WORK = {"episodes": 4}


def sound(size):
    yield Check("a check", True, "it holds")
    yield Check("another", None, "it cannot be made")
    yield {"is_rehearsal": size.is_rehearsal, "platforms": os.environ["JAX_PLATFORMS"]}


def wrong(size):
    yield Check("a check", False, "it does not hold")
    yield {"gap": float("nan")}


def raising(size):
    yield {"before": 1}
    raise RuntimeError("out of memory")


def crashing(size):
    yield {"before": 1}
    os.kill(os.getpid(), signal.SIGKILL)


def hanging(size):
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    yield {"child": child.pid}
    time.sleep(600)


def terminating(size):
    yield {"before": 1}
    os.kill(os.getppid(), signal.SIGTERM)
    time.sleep(600)


def rollout(size):
    yield {"ms_per_token": 5.0, "memory_limit_ms_per_token": 2.0}


def step(size):
    yield {"work": WORK, "step_seconds": {"median": 14.0}, "mfu": 0.3, "peak_memory_gib": 30.0}


def judge(size):
    yield {"judge_seconds": {"median": 2.0}}


def peer(size):
    yield {"work": WORK, "step_seconds": {"median": 42.0}}
