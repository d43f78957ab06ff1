"""The pictures to draw, as SVG. A hash of its text sends a fifth of them to validation."""

import itertools
import random
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

from cachetools import LRUCache, cached

from vagen_jax.envs_host.tasks.loading import import_extra, split_of
from vagen_jax.envs_host.tasks.svg.rendering import MAX_CHARACTERS, find_svg
from vagen_jax.errors import InputError, first_line
from vagen_jax.inputs.files import read_text_lossy

_COLOURS = ("red", "blue", "green", "black", "orange", "purple")


def candidates(
    folder: str | None, dataset: str | None, shapes: int, split: str, seed: int
) -> tuple[Iterator[str], int | None]:
    """Returns the targets to try, and the size of the split, which is None for generated icons.

    The seed's own target comes first. The others are for when it draws nothing.
    """
    if folder is None and dataset is None:
        rng = random.Random(f"{split} {seed}")
        icons = (_icon(rng, shapes) for _ in itertools.count())
        return (icon for icon in icons if split_of(icon) == split), None
    texts = _collection(folder, dataset, split)
    return (texts[(seed + step) % len(texts)] for step in range(len(texts))), len(texts)


@cached(LRUCache(maxsize=4), condition=threading.Condition())  # Episodes run in threads.
def _collection(folder: str | None, dataset: str | None, split: str) -> list[str]:
    """Returns a split's distinct drawings, from a folder or a Hugging Face data set."""
    texts = _in_dataset(str(dataset)) if folder is None else _in_folder(Path(folder).expanduser())
    drawings = filter(None, (find_svg(text.replace("\r\n", "\n")) for text in texts))
    if not (own := [svg for svg in dict.fromkeys(drawings) if split_of(svg) == split]):
        raise InputError(f"{folder or dataset} holds no SVG for the {split} split")
    return own


def _in_folder(folder: Path) -> Iterator[str]:
    for file in sorted(each for each in folder.rglob("*") if each.suffix.lower() == ".svg"):
        yield read_text_lossy(file, MAX_CHARACTERS)


def _in_dataset(name: str) -> Iterable[str]:
    datasets = import_extra("svg", "datasets")
    try:
        rows = datasets.load_dataset(name, split="train")
    except Exception as error:  # It lets its HTTP and file libraries' errors through.
        raise InputError(f"cannot load the data set {name}: {first_line(error)}") from None
    for column in rows.column_names:
        if column.lower() == "svg":
            return filter(None, rows[column])
    raise InputError(f"{name} has no column named svg, only {', '.join(rows.column_names)}")


def _icon(rng: random.Random, most_shapes: int) -> str:
    """Returns a random icon. It lies on a coarse grid, so that a drawing can match it exactly."""

    def shape() -> str:
        x, y, size = rng.randint(2, 6), rng.randint(2, 6), rng.randint(1, 2)
        corner = f'x="{x - size}" y="{y - size}"'
        forms = [
            f'circle cx="{x}" cy="{y}" r="{size}"',
            f'rect {corner} width="{2 * size}" height="{size}"',
            f'polygon points="{x},{y - size} {x - size},{y + size} {x + size},{y + size}"',
        ]
        return f'<{rng.choice(forms)} fill="{rng.choice(_COLOURS)}"/>'

    shapes = "".join(shape() for _ in range(rng.randint(1, most_shapes)))
    return f'<svg viewBox="0 0 8 8">{shapes}</svg>'
