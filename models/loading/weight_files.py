"""Reads a folder's safetensors a block at a time, after checking them against the model."""

import hashlib
import json
import math
import os
import re
import shutil
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from safetensors import SafetensorError, safe_open

from vagen_jax.errors import InputError
from vagen_jax.models.config import ModelConfig
from vagen_jax.models.families import family_named
from vagen_jax.models.weight_table import Layout, head_names, layouts_of, weight_table

SINGLE_FILE, INDEX_FILE = "model.safetensors", "model.safetensors.index.json"
_FLOATS = ("F32", "BF16", "F16", "F64")
_BLOCK_VALUES = 2**24
_ALIGNMENT = 64  # JAX's CPU devices use such a buffer as it is, and replicas share it.
_EMBEDDING = "decoder.embed_tokens.embedding"


class _StoredTensor(NamedTuple):
    """A tensor's file, with what that file's header says of it."""

    file: Path
    key: str
    shape: tuple[int, ...]
    dtype: str


def _file_names(folder: Path) -> list[str]:
    """Returns the names of a model's safetensors files, and of their index if there is one."""
    if (folder / SINGLE_FILE).exists():
        return [SINGLE_FILE]
    if not (folder / INDEX_FILE).exists():
        pickled = any(folder.glob("pytorch_model*.bin"))
        hint = "; pickled weights are never read, so convert them to safetensors" * pickled
        raise InputError(f"{folder} has neither {SINGLE_FILE} nor {INDEX_FILE}{hint}")
    try:
        shards = sorted(set(json.loads((folder / INDEX_FILE).read_bytes())["weight_map"].values()))
        outside = [shard for shard in shards if Path(shard).name != shard]
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{folder / INDEX_FILE} is not an index of shards: {error}") from None
    if outside:
        raise InputError(f"{folder / INDEX_FILE} names {outside[0]!r}, outside its folder")
    return [*shards, INDEX_FILE]


class WeightFiles:
    """A folder's safetensors, read by our parameter names."""

    def __init__(self, folder: Path, config: ModelConfig) -> None:
        """Reads only headers, and refuses files that do not hold exactly this model."""
        self.folder, found = folder, _list_tensors(folder)
        head = next((name for name in head_names(config) if name in found), "")
        self._stored: dict[str, list[_StoredTensor]] = {}
        self._axes: dict[str, tuple[int, ...]] = {}
        for name, entry in weight_table(config).items():
            layouts = layouts_of(entry, config)
            if name == _EMBEDDING and config.decoder.tied_head:
                layouts.append(entry.file_layout._replace(keys=(head,)))
            present = [each for each in layouts if each.keys[0] in found] or layouts
            # Experts may have one name and either of two shapes.
            fitting = (each for each in present if _shape_of(found, each) == each.shape)
            layout = next(fitting, present[0])
            self._stored[name] = [_taken(found, key, layout.shape, folder) for key in layout.keys]
            self._axes[name] = layout.axes
        if head in found and not _equal(found.pop(head), self._stored[_EMBEDDING][0]):
            raise InputError(
                f"config.json in {folder} ties the output layer to the embedding, but {head} "
                "differs from it; set tie_word_embeddings to false"
            )
        # Old checkpoints hold RoPE's frequencies, which follow from the config.
        unused = "|".join([r"\.inv_freq$", *family_named(config.family).unused_tensors])
        for key in sorted(key for key in found if not re.search(unused, key)):
            raise InputError(f"{found[key].file} holds {key}, which has no place in this model")

    @property
    def is_bfloat16(self) -> bool:
        """Whether every matrix is in bfloat16. Vectors may be float32, as ours all are."""
        every = chain(*self._stored.values())
        return all(each.dtype == "BF16" for each in every if len(each.shape) > 1)

    def fingerprint(self) -> str:
        """Hashes each tensor's first row, which any training changes and is quick to read."""
        digest = hashlib.sha256()
        for stored, *_ in self._stored.values():
            digest.update(_read_rows(stored, slice(0, 1)).tobytes())
        return digest.hexdigest()[:16]

    def copy_to(self, folder: Path, link: bool) -> None:
        """Copies the files, or with `link` hard-links those that it can.

        Link only files that nothing will ever rewrite.
        """
        for name in _file_names(self.folder):
            source = (self.folder / name).resolve()
            if link:
                with suppress(OSError):
                    os.link(source, folder / name)
                    continue
            shutil.copyfile(source, folder / name)

    def read(self, name: str, like: jax.ShapeDtypeStruct) -> np.ndarray:
        """Reads one parameter, in our layout."""
        size = math.prod(like.shape) * like.dtype.itemsize
        room = np.empty(size + _ALIGNMENT, np.uint8)
        ours = room[-room.ctypes.data % _ALIGNMENT :][:size].view(like.dtype).reshape(like.shape)
        theirs, tensors = ours.transpose(self._axes[name]), self._stored[name]
        # Several tensors are one for each expert, or for its gate and its up projection.
        places = [()] if len(tensors) == 1 else np.ndindex(theirs.shape[:-2])
        for place, stored in zip(places, tensors, strict=True):
            for rows in _blocks(stored):
                theirs[place][rows] = _read_rows(stored, rows).reshape(theirs[place][rows].shape)
        return ours


def _shape_of(found: dict[str, _StoredTensor], layout: Layout) -> tuple[int, ...] | None:
    return stored.shape if (stored := found.get(layout.keys[0])) else None


def _taken(
    found: dict[str, _StoredTensor], key: str, shape: tuple[int, ...], folder: Path
) -> _StoredTensor:
    """Takes a tensor out of `found`, and raises unless it is of floats and has this shape."""
    if (stored := found.pop(key, None)) is None:
        raise InputError(f"the weights in {folder} lack the tensor {key}")
    if stored.shape != shape:
        raise InputError(
            f"{key} in {stored.file} has shape {stored.shape}, but config.json implies {shape}"
        )
    if stored.dtype not in _FLOATS:
        raise InputError(
            f"{key} in {stored.file} is {stored.dtype}; quantised weights are not supported, but "
            "model.quantize makes them from the original ones"
        )
    return stored


def _list_tensors(folder: Path) -> dict[str, _StoredTensor]:
    found: dict[str, _StoredTensor] = {}
    for file in (folder / name for name in _file_names(folder) if name != INDEX_FILE):
        with _open(file) as tensors:
            for key in tensors.keys():  # noqa: SIM118 (not a dict)
                if key in found:
                    raise InputError(f"{key} is in both {found[key].file} and {file}")
                view = tensors.get_slice(key)
                found[key] = _StoredTensor(file, key, tuple(view.get_shape()), view.get_dtype())
    return found


def _open(file: Path) -> Any:
    if not file.is_file():
        raise InputError(f"the shard {file} is missing")
    try:
        return safe_open(file, "np")
    except (SafetensorError, OSError) as error:
        raise InputError(f"the shard {file} is cut off or damaged ({error})") from None


def _blocks(stored: _StoredTensor) -> list[slice]:
    rows, step = stored.shape[0], max(_BLOCK_VALUES // math.prod(stored.shape[1:]), 1)
    return [slice(first, min(first + step, rows)) for first in range(0, rows, step)]


def _read_rows(stored: _StoredTensor, rows: slice) -> np.ndarray:
    # Opened anew each time, since pages of a mapped file count as memory until it is closed.
    with _open(stored.file) as tensors:
        return tensors.get_slice(stored.key)[rows]


def _equal(first: _StoredTensor, second: _StoredTensor) -> bool:
    return first.shape == second.shape and all(
        np.array_equal(_read_rows(first, rows), _read_rows(second, rows)) for rows in _blocks(first)
    )
