"""Runs the command line as a user would."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from vagen_jax.cli import main
from vagen_jax.runs.checkpoints import CheckpointStore

ROOT = Path(__file__).parent.parent

SMALL_RUN = [
    *("--config", "frozenlake", "env.size=3", "env.prompt_format=no_think"),
    *(
        "model.layers=1",
        "model.vision_layers=1",
        "rollout.max_turns=2",
        "rollout.max_reply_tokens=10",
    ),
    *("rollout.constrained=true", "cold_start.steps=0", "algorithm.kl_coef=0.01", "mesh.data=1"),
    *("train.steps=4", "train.batch_size=8", "train.minibatch_size=4", "train.length_buckets=1"),
    *("train.optimiser=adamw", "train.save_every=2", "val.episodes=12", "val.every=2"),
]


def run(*arguments):
    return main([str(argument) for argument in arguments])


def script(verb, *arguments):
    return [sys.executable, str(ROOT / "scripts" / f"{verb}.py"), *map(str, arguments)]


def plain_environment():
    """Without the test suite's devices, compiler flags and cache."""
    ours = ("JAX_NUM_CPU_DEVICES", "XLA_FLAGS", "JAX_COMPILATION_CACHE_DIR", "OMP_NUM_THREADS")
    return {name: value for name, value in os.environ.items() if name not in ours}


def run_plainly(command, **options):
    result = subprocess.run(
        command, env=plain_environment(), capture_output=True, text=True, **options
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def metrics(run_dir):
    return [json.loads(line) for line in (run_dir / "metrics.jsonl").read_text().splitlines()]


def untimed(run_dir):
    """The figures that two equal runs share."""
    return [
        {k: v for k, v in line.items() if not k.startswith("time/")} for line in metrics(run_dir)
    ]


def saved(run_dir, part="policy"):
    """The latest checkpoint's arrays."""
    with CheckpointStore(run_dir / "checkpoints") as store:
        step = store.latest_step()
        return store.read_arrays(step, part, list(store.shapes(step, part)))


def finish(process, status=0):
    printed, _ = process.communicate()
    assert process.returncode == status, printed
    return printed


def wait_until(is_ready, process):
    while not is_ready():
        assert process.poll() is None, process.communicate()
        time.sleep(0.02)


def contents(folder):
    return {
        path: path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file() and path.name != ".lock"
    }
