"""`metrics.jsonl`, and Weights & Biases when asked for."""

import json
import math
import os
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from vagen_jax.checkpoint.files import write_atomically
from vagen_jax.checkpoint.run_folder import RunFolder
from vagen_jax.config.schema import Config
from vagen_jax.errors import InputError

METRICS_VERSION = 1


@contextmanager
def metrics_log(
    config: Config, run: RunFolder, first_step: int
) -> Iterator[Callable[[int, Mapping[str, float]], None]]:
    """Yields a function that logs one step. Lines from `first_step` on are about to be redone."""
    _keep_steps_before(run.metrics_file, first_step)
    tracker = _start_wandb(config, run) if config.wandb.project else None

    def log(step: int, metrics: Mapping[str, float]) -> None:
        # JSON has no NaN.
        finite = {key: value if math.isfinite(value) else None for key, value in metrics.items()}
        with run.metrics_file.open("a", encoding="utf-8") as stream:
            stream.write(json.dumps({"step": step, "version": METRICS_VERSION, **finite}) + "\n")
            stream.flush()
            os.fsync(stream.fileno())
        if tracker is not None:
            tracker.log(dict(metrics), step=step)

    try:
        yield log
    finally:
        if tracker is not None:
            tracker.finish()


def _keep_steps_before(file: Path, step: int) -> None:
    lines = file.read_text(encoding="utf-8").splitlines(keepends=True) if file.exists() else []
    kept = []
    for number, line in enumerate(lines, start=1):
        if not line.strip():
            continue
        try:
            logged = int(json.loads(line)["step"])
        except (ValueError, KeyError, TypeError):
            if line.endswith("\n"):  # A last line without its end was cut off by a kill.
                raise InputError(f"{file}, line {number}: not a metrics record") from None
            break
        if step == 0 and logged > 0:
            raise InputError(
                f"{file} logs a run whose checkpoints are gone, so it cannot be resumed; "
                "use another --run-dir"
            )
        if logged < step:
            kept.append(line.rstrip("\n") + "\n")
    write_atomically(file, "".join(kept))


def _start_wandb(config: Config, run: RunFolder) -> Any:
    import wandb  # Slow to import, and most runs never need it.

    id_file = run.path / "wandb_id.txt"
    if not id_file.exists():
        write_atomically(id_file, uuid.uuid4().hex[:12])
    try:
        return wandb.init(
            project=config.wandb.project,
            entity=config.wandb.entity,
            mode=config.wandb.mode,
            name=run.path.name,
            id=id_file.read_text().strip(),
            resume="allow",
            dir=run.path,
            config=config.model_dump(mode="json"),
        )
    except wandb.Error as error:
        raise InputError(f"Weights & Biases: {error} (wandb.mode=offline needs no login)") from None
