"""Opens files, folders and Hub data sets with `datasets`, which keeps their rows on disk."""

import glob
import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from vagen_jax.envs_host.tasks.loading import import_extra, read_json
from vagen_jax.errors import InputError, first_line
from vagen_jax.inputs.files import local_path, open_text

Record = dict[str, Any]

_SUFFIXES = (".jsonl", ".ndjson", ".json", ".parquet")
_HELD_OUT = ("validation", "val", "valid", "dev", "eval", "test", "testing")
_NOT_ROWS = ("config", "dataset_infos", "metadata")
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


def open_splits(
    source: str, subset: str | None, without: str | None = None, is_held_out: bool = False
) -> tuple[Table, Table | None]:
    """Returns a source's training rows, and its held-out ones if it has a split for those.

    A source is a file, a folder or a name on the Hub. The last two may end in `@split`. A
    folder's file `without` is left out. A lone test split is taken only if it `is_held_out`.
    """
    path, split = local_path(source), ""
    if not path.exists() and "@" in source:
        source, _, split = source.rpartition("@")
        path = local_path(source)
    with _loading(source) as datasets:
        splits = _splits(datasets, source, path, subset, local_path(without) if without else None)
    if split and split not in splits:
        raise InputError(f"{source} has no split {split}, only {', '.join(splits)}")
    first = next(iter(splits))
    if split or (len(splits) == 1 and (is_held_out or first not in _HELD_OUT)):
        return splits[split or first], None
    held_out = next((splits[name] for name in _HELD_OUT if name in splits), None)
    if "train" not in splits:
        raise InputError(f"{source} has no split train, only {', '.join(splits)}; write PATH@SPLIT")
    return splits["train"], held_out


def _splits(
    datasets: Any, source: str, path: Path, subset: str | None, without: Path | None
) -> dict[str, Table]:
    if path.is_file():
        return {"train": _of_files(datasets, [path])}
    if not path.is_dir() and (path.suffix in _SUFFIXES or not _HUB_NAME.fullmatch(source)):
        raise InputError(f"there is no file or folder {source}")
    if any((path / name).is_file() for name in ("state.json", "dataset_dict.json")):
        loaded = datasets.load_from_disk(str(path), keep_in_memory=False)
    elif files := _files_by_split(path, without):
        return {name: _of_files(datasets, own) for name, own in files.items()}
    else:
        loaded = datasets.load_dataset(str(path), subset, keep_in_memory=False)
    named = loaded if isinstance(loaded, dict) else {"train": loaded}
    folder = path if path.is_dir() else None
    return {n: Table(f"{source}@{n}", _undecoded(rows), folder) for n, rows in named.items()}


def digest_of_rows(source: str) -> str | None:
    """Returns a hash of a local source's own data files, or None if it has none."""
    path = local_path(source)
    path = path if path.exists() or "@" not in source else local_path(source.rpartition("@")[0])
    digest, files = hashlib.sha256(), [path] if path.is_file() else _data_files(path)
    for file in files:
        # A file that cannot be read is reported when the rows are opened.
        with suppress(OSError), file.open("rb") as stream:
            digest.update(hashlib.file_digest(stream, "sha256").digest())
    return digest.hexdigest()[:16] if files else None


def _data_files(folder: Path) -> list[Path]:
    files = [f for f in sorted(folder.glob("[!.]*")) if f.suffix.lower() in _SUFFIXES]
    files = [file for file in files if file.stem not in _NOT_ROWS and file.is_file()]
    # Beside other formats, a `.json` file is a sample or a note.
    return [file for file in files if file.suffix.lower() != ".json"] or files


def _files_by_split(folder: Path, without: Path | None) -> dict[str, list[Path]]:
    """Groups a folder's data files by the last split in their names. Others are to train on."""
    splits: dict[str, list[Path]] = {}
    for file in _data_files(folder):
        words = re.split(r"[^a-z]+", file.stem.lower())
        named = [word for word in words if word in ("train", *_HELD_OUT)]
        if not (without and without.is_file() and file.samefile(without)):
            splits.setdefault(named[-1] if named else "", []).append(file)
    if "train" in splits and "" in splits:
        raise InputError(f"{splits[''][0]} names no split, beside files that do; name one file")
    return {name or "train": files for name, files in splits.items()}


def _of_files(datasets: Any, files: Sequence[Path]) -> Table:
    name, folder = ", ".join(map(str, files)), files[0].absolute().parent
    if any(file.suffix.lower() not in _SUFFIXES for file in files):
        raise InputError(f"{name}: a data file's name should end in one of {', '.join(_SUFFIXES)}")
    if all(file.suffix.lower() == ".parquet" for file in files):
        rows = datasets.Dataset.from_parquet(
            [glob.escape(str(file)) for file in files], keep_in_memory=False
        )
        return Table(name, _undecoded(rows), folder)
    if any(file.suffix.lower() == ".parquet" for file in files):
        raise InputError(f"{name}: one split cannot mix Parquet and JSON; name one file")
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
