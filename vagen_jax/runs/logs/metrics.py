"""`metrics.jsonl`: one line for each step."""

import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vagen_jax.errors import InputError
from vagen_jax.runs.files import write_atomically

METRICS_VERSION = 1


def append_step(file: Path, step: int, metrics: Mapping[str, float]) -> None:
    # JSON has no NaN.
    finite = {key: value if math.isfinite(value) else None for key, value in metrics.items()}
    with file.open("a", encoding="utf-8") as stream:
        stream.write(json.dumps({"step": step, "version": METRICS_VERSION, **finite}) + "\n")
        stream.flush()
        os.fsync(stream.fileno())


def read_steps(file: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in file.read_text(encoding="utf-8").splitlines()]


def keep_steps_before(file: Path, step: int, has_checkpoint: bool) -> None:
    """Cuts the log back to where a run resumes. Raises if it does not reach that far."""
    if not file.exists():
        return
    kept, last = [], -1
    for number, line in enumerate(file.read_bytes().splitlines(keepends=True), start=1):
        if not line.strip():
            continue
        try:
            logged = int(json.loads(line)["step"])
        except (ValueError, KeyError, TypeError):
            if line.endswith(b"\n"):  # A last line without its end was cut off by a kill.
                raise InputError(f"{file}, line {number}: not a metrics record") from None
            break
        if logged >= max(step, 1) and not has_checkpoint:
            raise InputError(
                f"{file} logs a run whose checkpoints are gone, so it cannot be resumed; "
                "use another --run-dir"
            )
        if logged < step:
            kept.append(line.decode().rstrip("\r\n") + "\n")
            last = logged
    if last < step - 1:
        raise InputError(
            f"{file} is cut short: it lacks steps {last + 1} to {step - 1}, which the checkpoint "
            "has taken; put a whole copy back, or move it aside to go on with a new log"
        )
    write_atomically(file, "".join(kept))
