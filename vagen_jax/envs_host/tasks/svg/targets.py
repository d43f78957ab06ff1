"""The pictures to draw, as SVG. A hash of its text sends a fifth of them to validation."""

import itertools
import random
import threading
import zlib
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path

from vagen_jax.envs_host.tasks.extras import package_of
from vagen_jax.envs_host.tasks.svg.rendering import MAX_CHARACTERS, find_svg
from vagen_jax.errors import InputError, first_line
from vagen_jax.inputs.files import read_mostly_ascii

_COLOURS = ("red", "blue", "green", "black", "orange", "purple")
_READING = threading.Lock()


def split_size(folder: str | None, dataset: str | None, split: str) -> int | None:
    with _READING:
        return len(_collection(folder, dataset, split)) if folder or dataset else None


def candidates(
    folder: str | None, dataset: str | None, shapes: int, split: str, seed: int
) -> Iterator[str]:
    """The seed's target, and then others, in case that one draws nothing."""
    if folder is None and dataset is None:
        chance = random.Random(f"{split} {seed}")
        return _of_split((_icon(chance, shapes) for _ in itertools.count()), split)
    with _READING:
        texts = _collection(folder, dataset, split)
    return (texts[(seed + step) % len(texts)] for step in range(len(texts)))


def _of_split(texts: Iterable[str], split: str) -> Iterator[str]:
    return (text for text in texts if (zlib.crc32(text.encode()) % 5 == 0) == (split == "val"))


@lru_cache(maxsize=4)
def _collection(folder: str | None, dataset: str | None, split: str) -> list[str]:
    texts = _in_dataset(str(dataset)) if folder is None else _in_folder(Path(folder).expanduser())
    drawings = filter(None, (find_svg(text.replace("\r\n", "\n")) for text in texts))
    if not (own := list(_of_split(dict.fromkeys(drawings), split))):
        raise InputError(f"{folder or dataset} holds no SVG for the {split} split")
    return own


def _in_folder(folder: Path) -> Iterator[str]:
    for file in sorted(each for each in folder.rglob("*") if each.suffix.lower() == ".svg"):
        yield read_mostly_ascii(file, MAX_CHARACTERS)


def _in_dataset(name: str) -> Iterable[str]:
    datasets = package_of("svg", "datasets")
    try:
        rows = datasets.load_dataset(name, split="train")
    except Exception as error:  # It lets its HTTP and file libraries' errors through.
        raise InputError(f"cannot load the data set {name}: {first_line(error)}") from None
    for column in rows.column_names:
        if column.lower() == "svg":
            return filter(None, rows[column])
    raise InputError(f"{name} has no column named svg, only {', '.join(rows.column_names)}")


def _icon(chance: random.Random, most_shapes: int) -> str:
    """On a coarse grid, so that a drawing can match it exactly."""

    def shape() -> str:
        x, y, size = chance.randint(2, 6), chance.randint(2, 6), chance.randint(1, 2)
        corner = f'x="{x - size}" y="{y - size}"'
        forms = [
            f'circle cx="{x}" cy="{y}" r="{size}"',
            f'rect {corner} width="{2 * size}" height="{size}"',
            f'polygon points="{x},{y - size} {x - size},{y + size} {x + size},{y + size}"',
        ]
        return f'<{chance.choice(forms)} fill="{chance.choice(_COLOURS)}"/>'

    shapes = "".join(shape() for _ in range(chance.randint(1, most_shapes)))
    return f'<svg viewBox="0 0 8 8">{shapes}</svg>'
