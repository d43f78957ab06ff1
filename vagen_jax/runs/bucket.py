"""A run folder in a bucket. Each process works in a local copy of all of it but the checkpoints."""

import atexit
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import fsspec

from vagen_jax.errors import InputError, first_line, missing_extra

PREFIX = "gs://"
# Orbax writes checkpoints straight to the bucket, and Weights & Biases has a store of its own.
_NOT_COPIED = ("checkpoints", "cold_start", "wandb")
_MODEL, _MODEL_IS_WHOLE = "base_model", "base_model/config.json"


class Bucket:
    """A folder at a gs:// URL, and its local copy."""

    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/")
        if "/" not in self.url.removeprefix(PREFIX):
            raise InputError(
                f"{url} should name a folder in a bucket, as in gs://bucket/runs/first"
            )
        try:
            self._files = fsspec.filesystem("gs", use_listings_cache=False)
        except ImportError:
            raise missing_extra(url, "gcs") from None
        self.copy = Path(tempfile.mkdtemp(prefix="vagen-run-"))
        atexit.register(self.remove_copy)
        self._in_step: dict[str, tuple[int, int]] = {}

    def remove_copy(self) -> None:
        shutil.rmtree(self.copy, ignore_errors=True)

    def download(self, with_model: bool = False) -> None:
        """Fetches what the copy lacks. The model takes gigabytes, so it comes only if asked for."""
        root = self.url.removeprefix(PREFIX) + "/"
        with self._reported():
            found = [name.removeprefix(root) for name in self._files.find(root)]
            for name in filter(_is_copied, found):
                is_wanted = not name.startswith(_MODEL) or (with_model and _MODEL_IS_WHOLE in found)
                if is_wanted and name not in self._in_step:
                    (self.copy / name).parent.mkdir(parents=True, exist_ok=True)
                    self._files.get_file(root + name, str(self.copy / name))
                    self._in_step[name] = self._stamp(name)

    def upload(self) -> None:
        """Sends whatever has changed in the copy."""
        files = (file for file in self.copy.rglob("*") if file.is_file())
        names = filter(_is_copied, (file.relative_to(self.copy).as_posix() for file in files))
        with self._reported():
            for name in sorted(
                names, key=lambda name: (name != "config.yaml", name == _MODEL_IS_WHOLE)
            ):
                if self._in_step.get(name) != self._stamp(name):
                    self._files.put_file(str(self.copy / name), f"{self.url}/{name}")
                    self._in_step[name] = self._stamp(name)

    def read(self, name: str) -> bytes:
        with self._reported():
            return self._files.cat_file(f"{self.url}/{name}")

    def _stamp(self, name: str) -> tuple[int, int]:
        status = (self.copy / name).stat()
        return status.st_mtime_ns, status.st_size

    @contextmanager
    def _reported(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # gcsfs lets its HTTP and sign-in libraries' errors through.
            cause = first_line(error)
            raise InputError(f"cannot use {self.url} ({type(error).__name__}: {cause})") from None


def _is_copied(name: str) -> bool:
    """Hidden files are locks or half written, and no name may lead out of the copy."""
    parts = name.split("/")
    return parts[0] not in _NOT_COPIED and all(part and part[0] != "." for part in parts)
