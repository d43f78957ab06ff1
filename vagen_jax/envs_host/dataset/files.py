"""Opens files, folders and Hub data sets with `datasets`, which keeps their rows on disk."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from vagen_jax.envs_host.tasks.loading import import_extra, read_json
from vagen_jax.errors import InputError, first_line
from vagen_jax.inputs.files import local_path, open_text

Record = dict[str, Any]

_SUFFIXES = (".jsonl", ".ndjson", ".json", ".parquet")
_HELD_OUT = ("validation", "val", "valid", "dev", "test")
_HUB_NAME = re.compile(r"[\w.-]+/[\w.-]+")
_MAX_JSON_BYTES = 2**30
_ROWS_AT_ONCE = 256


class Table(NamedTuple):
    """The rows of one split."""

    name: str
    dataset: Any
    folder: Path | None  # That of relative paths. Rows from the Hub may name no local file.
    is_json: bool = False  # Each row is then its place in a file, and its text.

    @property
    def size(self) -> int:
        return len(self.dataset)

    def row(self, index: int) -> tuple[str, Record]:
        """Returns words that name a row, and its values."""
        return self._named(index, self.dataset[index])

    def rows(self) -> Iterator[tuple[str, Record]]:
        """Yields every row. The files are streamed, since mapped pages would stay in memory."""
        arrow, index = import_extra("dataset", "pyarrow"), 0
        for file in self.dataset.cache_files:
            with arrow.OSFile(file["filename"]) as stream:
                for batch in arrow.ipc.open_stream(stream):
                    for first in range(0, len(batch), _ROWS_AT_ONCE):
                        for values in batch.slice(first, _ROWS_AT_ONCE).to_pylist():
                            own = (
                                values
                                if self.is_json
                                else self.dataset.features.decode_example(values)
                            )
                            yield self._named(index, own)
                            index += 1

    def _named(self, index: int, values: Record) -> tuple[str, Record]:
        if not self.is_json:
            for name, feature in self.dataset.features.items():
                if hasattr(feature, "int2str") and values[name] is not None:
                    values[name] = feature.int2str(values[name]) if values[name] >= 0 else None
            return f"{self.name}, row {index + 1}", values
        try:
            record = json.loads(values["text"])
        except (ValueError, RecursionError) as error:
            raise InputError(f"{values['where']}: it is not valid JSON ({error})") from None
        if not isinstance(record, dict):
            raise InputError(f"{values['where']}: it should be a JSON object")
        return values["where"], record


def open_splits(source: str, subset: str | None) -> tuple[Table, Table | None]:
    """Returns a source's training rows, and its held-out ones if it has a split for those.

    A source is a file, a folder or a name on the Hub. The last two may end in `@split`.
    """
    path, split = local_path(source), ""
    if not path.exists() and "@" in source:
        source, _, split = source.rpartition("@")
        path = local_path(source)
    with _loading(source) as datasets:
        splits = _splits(datasets, source, path, subset)
    if split and split not in splits:
        raise InputError(f"{source} has no split {split}, only {', '.join(splits)}")
    if split or len(splits) == 1:
        return splits[split or next(iter(splits))], None
    if "train" not in splits:
        raise InputError(f"{source} has the splits {', '.join(splits)}; name one, as in PATH@SPLIT")
    return splits["train"], next((splits[name] for name in _HELD_OUT if name in splits), None)


def _splits(datasets: Any, source: str, path: Path, subset: str | None) -> dict[str, Table]:
    if path.is_file():
        return {"train": _of_files(datasets, [path])}
    if not path.is_dir() and (path.suffix in _SUFFIXES or not _HUB_NAME.fullmatch(source)):
        raise InputError(f"there is no file or folder {source}")
    if any((path / name).is_file() for name in ("state.json", "dataset_dict.json")):
        loaded = datasets.load_from_disk(str(path), keep_in_memory=False)
    elif files := _files_by_split(path):
        return {name: _of_files(datasets, own) for name, own in files.items()}
    else:
        loaded = datasets.load_dataset(str(path), subset, keep_in_memory=False)
    named = loaded if isinstance(loaded, dict) else {"train": loaded}
    folder = path if path.is_dir() else None
    return {n: Table(f"{source}@{n}", _undecoded(rows), folder) for n, rows in named.items()}


def _files_by_split(folder: Path) -> dict[str, list[Path]]:
    """Groups a folder's own data files by the split in their names, or else as one split."""
    files = [f for f in sorted(folder.glob("[!.]*")) if f.suffix.lower() in _SUFFIXES]
    files = [file for file in files if file.stem not in ("metadata", "dataset_infos")]
    named = {
        split: [file for file in files if split in re.split(r"[^a-z]+", file.stem.lower())]
        for split in ("train", *_HELD_OUT)
    }
    return {split: own for split, own in named.items() if own} or (
        {"train": files} if files else {}
    )


def _of_files(datasets: Any, files: Sequence[Path]) -> Table:
    name, folder = ", ".join(map(str, files)), files[0].absolute().parent
    if any(file.suffix.lower() not in _SUFFIXES for file in files):
        raise InputError(f"{name}: a data file's name should end in one of {', '.join(_SUFFIXES)}")
    if all(file.suffix.lower() == ".parquet" for file in files):
        rows = datasets.Dataset.from_parquet(list(map(str, files)), keep_in_memory=False)
        return Table(name, _undecoded(rows), folder)
    # Its own reader would turn "2024-01-01" into a date and 1 into 1.0, and cannot name a line.
    versions = tuple(
        (str(f), str(f.absolute()), f.stat().st_size, f.stat().st_mtime_ns) for f in files
    )
    if next(_lines(versions), None) is None:
        raise InputError(f"{name} has no rows")
    rows = datasets.Dataset.from_generator(
        _lines, gen_kwargs={"files": versions}, keep_in_memory=False
    )
    return Table(name, rows, folder, is_json=True)


def _lines(files: Sequence[tuple[str, str, int, int]]) -> Iterator[Record]:
    """Yields each row as text. A file comes with its size and time, which key the cached copy."""
    for name, path, *_ in files:
        with open(path, "rb") as stream, open_text(stream, errors="surrogateescape") as text:
            if text.read(256).lstrip().startswith("[") and path.lower().endswith(".json"):
                lines: Any = map(json.dumps, read_json(Path(path), _MAX_JSON_BYTES))
            else:
                text.seek(0)
                lines = text
            for number, line in enumerate(lines, start=1):
                if re.search("[\udc80-\udcff]", line):
                    raise InputError(f"{name}, row {number}: it is not UTF-8")
                if line.strip():
                    yield {"where": f"{name}, row {number}", "text": line}


def _undecoded(dataset: Any) -> Any:
    """Leaves pictures as bytes or paths, so that checking a row decodes nothing."""

    def visit(feature: Any) -> None:
        if type(feature).__name__ == "Image":
            feature.decode = False
        for inner in feature.values() if isinstance(feature, dict) else ():
            visit(inner)
        if hasattr(feature, "feature"):
            visit(feature.feature)

    features = dataset.features.copy()
    visit(features)
    dataset.info.features = features
    return dataset.with_format(None)


@contextmanager
def _loading(source: str) -> Iterator[Any]:
    """Yields `datasets`, told to report no local file to its servers, and words its errors."""
    datasets = import_extra("dataset", "datasets")
    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
    datasets.disable_progress_bars()
    try:
        yield datasets
    except InputError:
        raise
    except Exception as error:  # It lets its HTTP and file libraries' errors through.
        cause = error.__cause__ or error
        if isinstance(cause, InputError):
            raise cause from None
        raise InputError(f"cannot load {source}: {first_line(cause)}") from None
