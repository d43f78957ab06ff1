"""Finds out at start-up, and not hours into a run, whether its checkpoints fit on the disk."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from vagen_jax.config.schema import Config
from vagen_jax.errors import InputError
from vagen_jax.models.loading.spec import ModelSpec
from vagen_jax.runs.folder import RunFolder


def check_disk_space(run: RunFolder, config: Config, model: ModelSpec, size: int) -> str:
    """Raises unless the run's checkpoints, of `size` bytes each, fit. Returns a line to print."""
    keep, every = config.train.keep_checkpoints, config.train.save_every
    line = f"checkpoints: {_in_words(size)} each, every {every} steps, keeping {keep}"
    # A bucket has no limit, and some mounted ones report a size of zero.
    if run.bucket is not None or not (disk := shutil.disk_usage(run.path)).total:
        return line

    folders = list(Path(run.checkpoints).glob("*"))
    saved = {int(each.name): _bytes_in(each) for each in folders if each.name.isdecimal()}
    # What a killed save left is cleared before the next one.
    free = disk.free + sum(_bytes_in(each) for each in folders if "-tmp" in each.name)
    saves, base = _saves_after(max(saved, default=-1), config), _bytes_to_copy(run, model)

    def needed(keep: int) -> int:
        return base + _most_growth([saved[step] for step in sorted(saved)], size, saves, keep)

    if needed(keep) <= free:
        return f"{line}; the run needs {_in_words(needed(keep))} of the {_in_words(free)} free"
    fewer = next((n for n in range(min(keep, saves + len(saved)), 0, -1) if needed(n) <= free), 0)
    raise InputError(
        f"{run} has {_in_words(free)} free, and the run needs {_in_words(needed(keep))}: a "
        f"checkpoint takes {_in_words(size)}, and a new one is written before the oldest of "
        f"train.keep_checkpoints={keep} goes; "
        + f"set train.keep_checkpoints={fewer}, " * bool(fewer)
        + "make room, or use a --run-dir on a larger disk"
    )


def _saves_after(step: int, config: Config) -> int:
    """Counts the checkpoints that an unbroken run still writes."""
    last, periods = config.train.steps, [config.train.save_every]
    if config.hub.repo is not None and config.hub.every is not None:
        periods.append(config.hub.every)
    if step >= last:
        return 0
    # Periods that coincide are counted twice, which errs on the safe side.
    return 1 + sum((last - 1) // period - step // period for period in periods)


def _most_growth(saved: Iterable[int], size: int, saves: int, keep: int) -> int:
    """Returns the most by which checkpoints outgrow those `saved`, whose oldest comes first."""
    present = list(saved)
    before = most = sum(present)
    written = min(saves, keep + 1)  # After so many, each save repeats the last.
    for count in range(1, written + 1):
        most = max(most, sum(present) + count * size)
        del present[: max(len(present) + count - keep, 0)]
    return most - before


def _bytes_to_copy(run: RunFolder, model: ModelSpec) -> int:
    """Returns the room that `base_model/` will take. Files from the Hub's cache are linked."""
    if model.weights is None or run.model.exists():
        return 0
    files = [file.stat() for file in model.weights.folder.glob("model*.safetensors")]
    linkable = run.path.stat().st_dev if model.origin is not None else None
    return sum(file.st_size for file in files if file.st_dev != linkable)


def _bytes_in(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def _in_words(size: int) -> str:
    unit, name = (10**9, "GB") if size >= 10**9 else (10**6, "MB")
    return f"{size / unit:,.1f} {name}"
