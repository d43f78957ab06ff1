"""Reads a file of conversations: JSON Lines, or one JSON array."""

import io
import json
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import UInt8
from PIL import Image

from vagen_jax.errors import InputError, first_line
from vagen_jax.inputs.files import decode_text, open_text
from vagen_jax.inputs.pictures import data_url, png, read_picture
from vagen_jax.training.cold_start.chat_messages import Picture
from vagen_jax.training.cold_start.chat_records import Chat, read_record

MAX_FILE_BYTES, MAX_LINE_BYTES = 2**30, 2**25
# A record's bytes have room for ten times as many, which would take ten seconds to parse.
MAX_RECORD_VALUES = 2**20
_IMAGE_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP")
_BLANKS = re.compile(r"\s*")
# The next comma or bracket that is in no string, and is not part of an empty list or object.
_STRING, _EMPTY = r'"(?:[^"\\]++|\\.)*+"?', r"[\[{]\s*+[\]}]"
_NEXT_MARK = re.compile(rf'(?:[^"\[\]{{}},]++|{_STRING})*+(?:{_EMPTY}\s*+)?(.?)', re.DOTALL)


def read_chats(path: Path) -> Iterator[Chat]:
    """Yields each conversation in turn. An error names the line on which its record begins."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is larger than {MAX_FILE_BYTES >> 30} GiB")
        with path.open("rb") as stream:
            is_array = decode_text(stream.peek(), errors="replace").lstrip().startswith("[")
            records = _ArrayItems(stream) if is_array else _Lines(stream)
            try:
                for record in records:
                    yield read_record(record, f"{path}:{records.line}", path.parent)
            except (ValueError, RecursionError) as error:
                raise InputError(f"{path}:{records.line}: {_cause(error, is_array)}") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def decode(picture: Picture, shape: tuple[int, int] | None) -> UInt8[np.ndarray, "height width 3"]:
    """Returns a picture as an RGB frame, resized to any `shape` of height and width."""
    image = read_picture(picture, _IMAGE_FORMATS)
    return np.asarray(image.resize(shape[::-1], Image.Resampling.BICUBIC) if shape else image)


def image_part(frame: UInt8[np.ndarray, "height width 3"]) -> dict[str, Any]:
    """Returns a frame as a part of a message, in OpenAI's form."""
    return {"type": "image_url", "image_url": {"url": data_url(png(frame))}}


class _Lines:
    """The records of a JSON Lines file. `line` is that of the latest."""

    def __init__(self, stream: io.BufferedReader) -> None:
        # The stream decodes ahead. Escaped, a bad byte fails only when its own line is encoded.
        self._stream, self.line = open_text(stream, errors="surrogateescape"), 0

    def __iter__(self) -> Iterator[Any]:
        for content in iter(partial(self._stream.readline, MAX_LINE_BYTES + 1), ""):
            self.line += 1
            if len(content.encode()) > MAX_LINE_BYTES:
                raise InputError(f"the line is longer than {MAX_LINE_BYTES >> 20} MiB")
            if text := content.removeprefix("\ufeff").strip():  # Joined files keep each one's BOM.
                _check_value_count(text, 0)
                yield _DECODER.decode(text)


class _ArrayItems:
    """The items of a JSON array, read a window at a time, since the file may be huge."""

    def __init__(self, stream: io.BufferedReader) -> None:
        self._stream = open_text(stream)
        self._window, self._at, self.line = "", 0, 1

    def __iter__(self) -> Iterator[Any]:
        self._skip_past("[")
        is_over = self._skip_past("]")
        while not is_over:
            _check_value_count(self._window, self._at)
            item, end = _DECODER.raw_decode(self._window, self._at)
            yield item
            self._move_to(end)
            if not (is_over := self._skip_past("]")) and not self._skip_past(","):
                raise ValueError("Expecting ',' or ']'")
        if self._at < len(self._window):
            raise ValueError("Extra data")

    def _skip_past(self, symbol: str) -> bool:
        """Moves past blanks, and past the symbol with its blanks if it comes next."""
        self._skip_blanks()
        if is_next := self._window.startswith(symbol, self._at):
            self._move_to(self._at + 1)
            self._skip_blanks()
        return is_next

    def _skip_blanks(self) -> None:
        self._move_to(self._at)
        while (blanks := _BLANKS.match(self._window, self._at)) and blanks[0]:
            self._move_to(blanks.end())

    def _move_to(self, place: int) -> None:
        """Moves to a place in the window, and keeps enough text ahead for the longest record."""
        self.line += self._window.count("\n", self._at, place)
        self._at = place
        is_short = len(self._window) - place < MAX_LINE_BYTES
        if is_short and (more := self._stream.read(MAX_LINE_BYTES)):
            self._window, self._at = self._window[place:] + more, 0


def _check_value_count(text: str, start: int) -> None:
    """Raises InputError if the JSON value at `start` holds too many others, without parsing it."""
    if len(text) - start <= MAX_RECORD_VALUES:
        return
    depth = values = 0
    for found in _NEXT_MARK.finditer(text, start):
        if found[1] in ("]", "}"):
            depth -= 1
        else:  # One value follows each comma and each opening bracket.
            depth += found[1] in ("[", "{")
            values += 1
        if depth <= 0:
            return
        if values > MAX_RECORD_VALUES:
            raise InputError(f"the record has more than the limit of {MAX_RECORD_VALUES} values")


def _cause(error: Exception, is_array: bool) -> str:
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, UnicodeError):
        return "this is not UTF-8; save the file in that encoding"
    if isinstance(error, RecursionError):
        return "the JSON is nested too deeply"
    cause = getattr(error, "msg", None) or first_line(error)
    if is_array:
        return f"the array should hold whole objects of up to {MAX_LINE_BYTES >> 20} MiB: {cause}"
    return f"each line should be one whole JSON object: {cause}"


def _fold_names(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    folded = {name.lower(): value for name, value in pairs}
    if len(folded) < len(pairs):
        raise ValueError("a name stands twice")
    return folded


_DECODER = json.JSONDecoder(object_pairs_hook=_fold_names)
