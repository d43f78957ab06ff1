"""`vagen-jax view`: one HTML file that needs nothing else, and can reach nothing else."""

import base64
import hashlib
import json
from collections.abc import Callable, Sequence
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

from vagen_jax.errors import InputError
from vagen_jax.runs.bucket import PREFIX, Bucket
from vagen_jax.runs.files import check_writable, write_atomically
from vagen_jax.runs.viewing.reading import read_folder
from vagen_jax.runtime.progress import say

_SIGNATURE = '<meta name="generator" content="vagen-jax">'
_SCRIPTS = ("elements.js", "curves.js", "episodes.js")


Compare = Callable[[Sequence[Path]], tuple[list[str], list[list[str]]]]
"""Names each run's group and gives a table, or raises `InputError` if they cannot be compared."""


def write_page(runs: Sequence[str], out: Path, steps: int, episodes: int, compare: Compare) -> None:
    """Writes the page for these runs or evaluations. It replaces only a page that it wrote."""
    check_writable("--out", out)
    if out.exists():
        with out.open("rb") as stream:
            if _SIGNATURE.encode() not in stream.read(1024):
                raise InputError(f"{out} is not a page that `view` wrote; use another --out")
    names = _short_names(runs)
    folders = {run: _local(run) for run in dict.fromkeys(runs)}
    data = [read_folder(folder, names[run], steps, episodes) for run, folder in folders.items()]
    trained = {
        folder: own for folder, own in zip(folders.values(), data, strict=True) if own["curves"]
    }
    if len(trained) > 1:
        try:
            groups, data[0]["table"] = compare(list(trained))
            for own, group in zip(trained.values(), groups, strict=True):
                own["group"] = group
        except InputError as error:
            say(f"note: the page has no means and no table, since {error}")
    try:
        write_atomically(out, _page(data))
    except OSError as error:
        raise InputError(f"cannot write {out}: {error.strerror}") from None


def _page(runs: list[dict[str, Any]]) -> str:
    def shipped(name: str) -> str:
        return (files(__package__) / name).read_text(encoding="utf-8")

    style, script = shipped("page.css"), "\n".join(map(shipped, _SCRIPTS))
    return Template(shipped("page.html")).substitute(
        signature=_SIGNATURE,
        style=style,
        style_hash=_hash(style),
        script=script,
        script_hash=_hash(script),
        # With no "<", nothing in a reply can end the element that holds it.
        data=json.dumps(runs, separators=(",", ":")).replace("<", "\\u003c"),
    )


def _hash(text: str) -> str:
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()


def _local(run: str) -> Path:
    """Returns a run's folder on this machine, after downloading it if it is in a bucket."""
    if not run.startswith(PREFIX):
        if not Path(run).is_dir():
            raise InputError(f"there is no folder {run}")
        return Path(run)
    bucket = Bucket(run)
    bucket.download()
    return bucket.copy


def _short_names(runs: Sequence[str]) -> dict[str, str]:
    """Names each run by as few of its path's last parts as tell the runs apart.

    Whole paths are left out, since the page may be passed on.
    """
    parts = {
        run: (Path(run) if run.startswith(PREFIX) else Path(run).resolve()).parts for run in runs
    }
    distinct, longest = len(set(parts.values())), max(map(len, parts.values()))
    depth = next(
        n for n in range(1, longest + 1) if len({p[-n:] for p in parts.values()}) == distinct
    )
    return {run: "/".join(own[-depth:]) for run, own in parts.items()}
