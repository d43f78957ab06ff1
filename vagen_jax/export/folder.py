"""Turns a checkpoint into a Hugging Face folder, whole or not at all."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import filelock
from safetensors import SafetensorError

from vagen_jax.checkpoint.run_folder import RunFolder
from vagen_jax.checkpoint.store import CheckpointStore
from vagen_jax.errors import InputError
from vagen_jax.export.adapter import adapter_settings, write_adapter
from vagen_jax.export.card import model_card
from vagen_jax.export.weights import SavedWeights, write_shards


def export(
    run_dir: Path,
    out: Path,
    step: int | None = None,
    adapter: bool = False,
    dtype: str = "float32",
    once_checked: Callable[[], None] = lambda: None,
) -> int:
    """Export the checkpoint of `step`, or the latest, and return its step.

    `once_checked` is called when the request has proved sound, before anything is written.
    """
    _check_empty(out)
    run = RunFolder(run_dir)
    settings, step = run.read_config().model, run.checkpoint_step(step)
    model = run.require_model()
    config = replace(settings.configure(model), frozen_dtype="float32")
    if adapter:
        adapter_settings(model, config)
    with CheckpointStore(run.checkpoints) as store:
        weights = SavedWeights(store, step, config, model.weights)
        once_checked()
        with _staged(out) as folder:
            replace(model, config_json=_with_dtype(model.config_json, dtype)).save(folder)
            if adapter:
                (folder / "config.json").unlink()  # It would pass for a whole model's folder.
                write_adapter(weights, model, folder, dtype)
            else:
                write_shards(weights, folder, dtype)
            card = model_card(run, model, step, adapter)
            (folder / "README.md").write_text(card, encoding="utf-8")
    return step


def _check_empty(out: Path) -> None:
    try:
        taken = out.exists() and (not out.is_dir() or set(os.listdir(out)) - {_scratch_name(out)})
    except OSError as error:
        raise InputError(f"cannot write to {out}: {error.strerror}") from None
    if taken:
        raise InputError(f"{out} is not an empty folder; use another --out")


def _with_dtype(section: dict[str, Any], dtype: str) -> dict[str, Any]:
    """transformers loads weights as the config says, so a stale dtype would round them."""
    nested = {
        key: _with_dtype(section[key], dtype)
        for key in ("text_config", "vision_config")
        if isinstance(section.get(key), dict)
    }
    kept = {key: value for key, value in section.items() if key != "_name_or_path"}
    return (
        kept | nested | {"dtype": dtype} | ({"torch_dtype": dtype} if "torch_dtype" in kept else {})
    )


def _scratch_name(out: Path) -> str:
    return f".{out.resolve().name}.partial"


@contextmanager
def _staged(out: Path) -> Iterator[Path]:
    """A folder whose files appear in `out` only once all are written."""
    out = out.resolve()
    # An existing folder may be a mount point, or in one that we cannot write to.
    in_place = out.exists() and (out.is_mount() or not os.access(out.parent, os.W_OK))
    scratch = (out if in_place else out.parent) / _scratch_name(out)
    try:
        with filelock.FileLock(scratch / "lock", timeout=0):
            try:
                shutil.rmtree(scratch / "files", ignore_errors=True)  # From a killed export.
                (scratch / "files").mkdir()
                yield scratch / "files"
                _move_files(scratch / "files", out)
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
    except filelock.Timeout:
        raise InputError(f"another export is writing to {out}") from None
    except (OSError, SafetensorError) as error:
        raise InputError(f"cannot write to {out}: {error}") from None


def _move_files(stage: Path, out: Path) -> None:
    if not out.exists():
        stage.rename(out)
        return
    # Nothing loads without its config, so that goes last.
    for file in sorted(stage.iterdir(), key=lambda file: file.name.endswith("config.json")):
        file.rename(out / file.name)
