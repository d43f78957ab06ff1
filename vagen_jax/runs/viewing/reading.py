"""Reads what a run or an evaluation wrote, which may be someone else's and may still be growing."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from vagen_jax.errors import InputError
from vagen_jax.inputs.files import decode_text

MAX_LINE_BYTES = 2**26
_READABLE_VERSION = 1


def read_folder(folder: Path, name: str, steps: int, episodes: int) -> dict[str, Any]:
    """Returns a folder's curves, and up to `episodes` episodes from each of some of its logs.

    The logs are those of `steps` evenly spaced steps, the first and the last included.
    """
    if (folder / "episodes.jsonl").is_file():
        logs = [_log(folder / "episodes.jsonl", "evaluation", episodes)]
        return {"name": name, "curves": {}, "logs": logs}
    if not (folder / "metrics.jsonl").is_file():
        raise InputError(
            f"{name} holds neither a run's metrics.jsonl nor an evaluation's episodes.jsonl"
        )
    files = {
        (int(found[2]), found[1]): file
        for file in folder.glob("episodes/*.jsonl")
        if (found := re.fullmatch(r"(train|val)_(\d+)", file.stem))
    }
    logged = sorted({step for step, _ in files}, reverse=True)
    places = np.linspace(0, len(logged) - 1, min(steps, len(logged))).round().astype(int)
    logs = [
        _log(files[step, split], f"step {step}, {label}", episodes)
        for step in (logged[place] for place in places)
        for split, label in (("train", "training"), ("val", "validation"))
        if (step, split) in files
    ]
    return {"name": name, "curves": _curves(folder / "metrics.jsonl"), "logs": logs}


def _curves(file: Path) -> dict[str, list[tuple[float, float]]]:
    curves: dict[str, list[tuple[float, float]]] = {}
    for line in records(file, "step", int):
        for name, value in line.items():
            if name not in ("step", "version") and isinstance(value, int | float):
                curves.setdefault(name, []).append((line["step"], float(f"{value:.5g}")))
    return curves


def _log(file: Path, label: str, most: int) -> dict[str, Any]:
    episodes = records(file, "turns", list)
    shown = list(islice(episodes, most))
    return {"label": label, "episodes": shown, "total": len(shown) + sum(1 for _ in episodes)}


def records(file: Path, key: str, kind: type) -> Iterator[dict[str, Any]]:
    """Yields the objects of a JSON Lines file, each of which must have a `key` of that `kind`.

    A last line that is not yet whole is left out.
    """
    try:
        with file.open("rb") as stream:
            for number, line in enumerate(iter(lambda: stream.readline(MAX_LINE_BYTES), b""), 1):
                try:
                    if len(line) == MAX_LINE_BYTES:
                        raise InputError(f"longer than the limit of {MAX_LINE_BYTES >> 20} MiB")
                    if text := decode_text(line).strip():
                        yield _checked(json.loads(text, parse_constant=lambda _: None), key, kind)
                except InputError as error:
                    raise InputError(f"{file}, line {number}: {error}") from None
                except (ValueError, RecursionError):
                    if line.endswith(b"\n") or b"\r" in line.strip():
                        raise InputError(f"{file}, line {number}: not valid JSON") from None
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None


def _checked(record: Any, key: str, kind: type) -> dict[str, Any]:
    if not isinstance(record, dict) or not isinstance(record.get(key), kind):
        raise InputError(f"should be an object with '{key}'")
    if record.get("version") != _READABLE_VERSION:
        raise InputError(f"this release reads version {_READABLE_VERSION} only")
    return record
