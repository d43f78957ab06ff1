"""Runs each side of a comparison in a process of its own, with its own memory and threads."""

import json
import os
import pkgutil
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from vagen_jax.benchmarks.timing import Timing
from vagen_jax.errors import InputError, TrainingError
from vagen_jax.runtime.cpu_tuning import keep_large_buffers, tune_for_cpu


def measure(
    side: str, needs: Iterable[str] = (), programs: Iterable[str] = (), /, **arguments: Any
) -> dict[str, Timing]:
    """Calls a function in a new process, and returns its timings by name.

    Args:
        side: A "module:function" within this package.
        needs: Packages that it imports. If one is missing, it is not run and has no timings.
        programs: Programs that it runs, which must likewise be on PATH.
        arguments: Its arguments, which travel as JSON.
    """
    absent = [f"{package} is not installed" for package in needs if find_spec(package) is None]
    absent += [f"{program} is not on PATH" for program in programs if not shutil.which(program)]
    if absent:
        print(f"leaving out a peer, since {absent[0]}", flush=True)
        return {}
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "result.json"
        command = [sys.executable, "-m", __name__, side, json.dumps(arguments), str(file)]
        ended = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if ended.returncode:
            cause = ended.stderr.strip()[-2000:] or "it was killed, perhaps for lack of memory"
            raise TrainingError(f"measuring {side} failed: {cause}")
        result = json.loads(file.read_text())
    if isinstance(result, str):
        raise InputError(result)
    return {name: Timing(*figures) for name, figures in result.items()}


def _run_side(side: str, arguments: str, file: str) -> None:
    if tune_for_cpu():  # The peers get the same allocator settings.
        keep_large_buffers()
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # TRL otherwise reports each trainer that is made.
    try:
        result = pkgutil.resolve_name(f"{__package__}.{side}")(**json.loads(arguments))
    except InputError as error:
        result = str(error)
    Path(file).write_text(json.dumps(result))


if __name__ == "__main__":
    _run_side(*sys.argv[1:])
