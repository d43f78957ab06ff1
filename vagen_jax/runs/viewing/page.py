"""`vagen-jax view`: one HTML file that needs nothing else, and can reach nothing else."""

import base64
import hashlib
import json
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

from vagen_jax.errors import InputError
from vagen_jax.runs.bucket import PREFIX, Bucket
from vagen_jax.runs.files import check_writable, write_atomically
from vagen_jax.runs.viewing.reading import read_folder

_SIGNATURE = '<meta name="generator" content="vagen-jax">'
_SCRIPTS = ("elements.js", "curves.js", "episodes.js")


def write_page(runs: Sequence[str], out: Path, steps: int, episodes: int) -> None:
    """Writes the page for these runs or evaluations. It replaces only a page that it wrote."""
    check_writable("--out", out)
    if out.exists():
        with out.open("rb") as stream:
            if _SIGNATURE.encode() not in stream.read(1024):
                raise InputError(f"{out} is not a page that `view` wrote; use another --out")
    names = _short_names(runs)
    data = [read_folder(_local(run), names[run], steps, episodes) for run in dict.fromkeys(runs)]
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
