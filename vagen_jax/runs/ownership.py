"""Takes a run folder to write in. It has one config, and one writer at a time."""

import json
import platform
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from typing import Any

import filelock
import jax

from vagen_jax.config.schema import Config
from vagen_jax.errors import InputError, TrainingError
from vagen_jax.inputs.redaction import without_credentials
from vagen_jax.models.loading.spec import ModelSpec
from vagen_jax.runs.checkpoints import is_checkpoint
from vagen_jax.runs.files import write_atomically
from vagen_jax.runs.folder import RUN_VERSION, RunFolder
from vagen_jax.runs.identity import changes

_WRITER = "writer.txt"
_SECONDS_TO_APPEAR = 10
_LIBRARIES = ("jax", "flax", "optax", "orbax-checkpoint", "transformers", "tokenizers", "numpy")


@contextmanager
def claim(run: RunFolder, config: Config) -> Iterator[None]:
    """Holds the folder for `config`. If nothing gets written, a new folder is removed again."""
    is_new = not run.path.exists()
    lock = filelock.FileLock(run.path / ".lock", timeout=0)
    try:
        run.path.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise InputError(f"the run folder {run} is in use by another process") from None
    except OSError as error:
        raise InputError(f"cannot use {run} as a run folder: {error.strerror}") from None
    try:
        check_holds(run, config)
        yield
    finally:
        if is_new and all(entry.name == ".lock" for entry in run.path.iterdir()):
            shutil.rmtree(run.path, ignore_errors=True)
        lock.release()


def check_can_claim(run: RunFolder, config: Config) -> None:
    """Raises if the folder is in use, or holds another config."""
    with claim(run, config):
        pass


def start(
    run: RunFolder,
    config: Config,
    model: ModelSpec,
    system_prompt: str,
    judge: dict[str, Any] | None = None,
    cold_start: dict[str, Any] | None = None,
    teacher: dict[str, Any] | None = None,
) -> None:
    """Saves what it takes to rerun this run, and to open its checkpoints in later releases."""
    if not run.config_file.exists():
        run.write_config(config)
    run.episodes.mkdir(exist_ok=True)
    if run.bucket is not None:
        write_atomically(run.path / _WRITER, uuid.uuid4().hex)
    if not run.model.exists():
        sources = {"judge": judge, "cold_start": cold_start, "teacher": teacher}
        _describe(run, config, model, system_prompt, sources)
        _keep_base(run, model)
    run.publish()


def check_still_ours(run: RunFolder) -> None:
    """Raises if another process has taken over. A bucket has no locks, so the newest wins."""
    if run.bucket and run.bucket.read(_WRITER) != (run.path / _WRITER).read_bytes():
        raise TrainingError(f"another process has taken over {run}")


def check_is_shared(run: RunFolder) -> None:
    """Raises unless this host sees the run that the leading host has started."""
    for _ in range(_SECONDS_TO_APPEAR):
        # Listing the folder makes NFS look again.
        if run.bucket or (run.path.is_dir() and run.about_file in run.path.iterdir()):
            return
        time.sleep(1)
    raise InputError(f"{run} is not shared by all hosts; use a network drive or a gs:// path")


def check_judge(run: RunFolder, judge: dict[str, Any] | None) -> None:
    """Raises if the judge's name now means other weights, which would change the rewards."""
    first = run.read_about()["judge"] if run.checkpoints.exists() else None
    if first and judge and first["weights"] != judge["weights"]:
        origin = first["hub_origin"]
        remedy = f"set judge.revision={origin['revision']}" if origin else "put those back"
        raise InputError(f"judge.model no longer has the weights that this run had; {remedy}")


def check_holds(run: RunFolder, config: Config) -> None:
    """Raises if the folder holds another config, or files that a run would overwrite."""
    _check_cold_start_folder(run)
    if not run.config_file.exists():
        for ours in (
            run.metrics_file,
            run.checkpoints,
            run.episodes,
            run.judgements,
            run.model,
            run.about_file,
            run.path / ".upload",
            run.path / _WRITER,
        ):
            if ours.exists():
                raise InputError(
                    f"{run} holds {ours.name} but no config.yaml; use another --run-dir"
                )
        return
    differences = [
        f"{key} is {there!r} there and {here!r} here"
        for key, there, here in changes(run.read_config(), config)
    ]
    if differences:
        raise InputError(
            f"the run folder {run} holds another config ({'; '.join(differences[:3])}); "
            f"use another --run-dir, or resume with that folder's config.yaml"
        )


def _check_cold_start_folder(run: RunFolder) -> None:
    """Raises if Orbax would take one of the user's numbered folders for its own."""
    if run.cold_start.exists() and not run.cold_start.is_dir():
        raise InputError(f"{run.cold_start} is a file, where a run keeps a folder; rename it")
    for entry in run.cold_start.iterdir() if run.cold_start.exists() else ():
        is_ours = run.config_file.exists() and is_checkpoint(entry)
        if (entry.name.isdecimal() or is_checkpoint(entry)) and not is_ours:
            raise InputError(f"{entry} is not this run's, and would be deleted; move it")


def _describe(
    run: RunFolder, config: Config, model: ModelSpec, system_prompt: str, sources: dict[str, Any]
) -> None:
    about = {
        "version": RUN_VERSION,
        "system_prompt": system_prompt,
        "first_config": without_credentials(config.model_dump(mode="json")),
        "hub_origin": model.origin and model.origin._asdict(),
        **sources,
        "device": jax.devices()[0].device_kind,
        "python": platform.python_version(),
        "libraries": {name: metadata.version(name) for name in _LIBRARIES},
    }
    write_atomically(run.about_file, json.dumps(about, indent=2) + "\n")


def _keep_base(run: RunFolder, model: ModelSpec) -> None:
    partial = run.path / ".model.partial"
    shutil.rmtree(partial, ignore_errors=True)
    try:
        model.save(partial)
        if model.weights is not None:  # The Hub's cache never rewrites a file; a user might.
            model.weights.copy_to(partial, link=model.origin is not None)
        partial.rename(run.model)
    except OSError as error:
        shutil.rmtree(partial, ignore_errors=True)
        raise InputError(f"cannot copy the model to {run.model}: {error.strerror}") from None
