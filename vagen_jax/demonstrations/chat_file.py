"""Chat JSONL: on each line, one conversation's `messages` in OpenAI's or transformers' form."""

import base64
import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import UInt8
from PIL import Image

from vagen_jax.errors import InputError, first_line
from vagen_jax.pictures import data_url, png, read_picture

CHAT_VERSION = 1
MAX_FILE_BYTES, MAX_LINE_BYTES = 2**30, 2**25
_IMAGE_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP")

Picture = bytes | Path
"""Still encoded, since decoded frames could be many times the size of the file."""


class Message(NamedTuple):
    role: str
    parts: tuple[str | Picture, ...]
    is_taught: bool = False


class Chat(NamedTuple):
    where: str  # File and line.
    system: str | None
    messages: list[Message]  # The user's and the assistant's by turns.


def read_chats(path: Path) -> Iterator[Chat]:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is larger than {MAX_FILE_BYTES >> 30} GiB")
        with path.open("rb") as stream:
            lines = iter(partial(stream.readline, MAX_LINE_BYTES + 1), b"")
            for number, line in enumerate(lines, 1):
                try:
                    if (record := _parse(line)) is not None:
                        yield _chat(record, f"{path}:{number}", path.parent)
                except InputError as error:
                    raise InputError(f"{path}:{number}: {error}") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def decode(picture: Picture, shape: tuple[int, int]) -> UInt8[np.ndarray, "height width 3"]:
    image = read_picture(picture, _IMAGE_FORMATS)
    return np.asarray(image.resize(shape[::-1], Image.Resampling.BICUBIC))


def image_part(frame: UInt8[np.ndarray, "height width 3"]) -> dict[str, Any]:
    return {"type": "image_url", "image_url": {"url": data_url(png(frame))}}


def _parse(line: bytes) -> Any:
    if len(line) > MAX_LINE_BYTES:
        raise InputError(f"the line is longer than {MAX_LINE_BYTES >> 20} MiB")
    try:
        text = line.decode("utf-8-sig").strip()
        return json.loads(text, object_pairs_hook=_fold_names) if text else None
    except UnicodeDecodeError:
        raise InputError("this is not UTF-8; save the file in that encoding") from None
    except RecursionError:
        raise InputError("the JSON is nested too deeply") from None
    except ValueError as error:
        cause = getattr(error, "msg", None) or first_line(error)
        raise InputError(f"each line should be one whole JSON object: {cause}") from None


def _fold_names(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    folded = {name.lower(): value for name, value in pairs}
    if len(folded) < len(pairs):
        raise ValueError("a name stands twice")
    return folded


def _chat(record: Any, where: str, folder: Path) -> Chat:
    if not isinstance(record, dict) or not isinstance(record.get("messages"), list):
        raise InputError('each line should be an object with a list of "messages"')
    if record.get("version", CHAT_VERSION) != CHAT_VERSION:
        raise InputError(f"this release reads chat version {CHAT_VERSION} only")
    messages, system = [_message(each, folder) for each in record["messages"]], None
    if messages and messages[0].role == "system":
        system = "".join(map(str, messages.pop(0).parts))
    for index, message in enumerate(messages):
        if message.role != (expected := ("user", "assistant")[index % 2]):
            raise InputError(
                f"a message has the role '{message.role}' where '{expected}' is due: after any "
                "system message, user and assistant take turns"
            )
    while messages and not messages[-1].is_taught:
        messages.pop()
    if not messages:
        raise InputError("there is no assistant message to learn")
    return Chat(where, system, messages)


def _message(message: Any, folder: Path) -> Message:
    if not isinstance(message, dict) or not isinstance(message.get("role"), str):
        raise InputError('each message should be an object with a "role" and "content"')
    role, content = message["role"].strip().lower(), message.get("content")
    if not isinstance(content, str | list):
        raise InputError('a message\'s "content" should be text, or a list of parts')
    if (weight := message.get("weight", 1)) not in (0, 1):
        raise InputError('a message\'s "weight" should be 0 or 1')
    parts = tuple(
        _part(each, folder) for each in ([content] if isinstance(content, str) else content)
    )
    if role != "user" and not all(isinstance(part, str) for part in parts):
        raise InputError("only a user's message can hold an image")
    return Message(role, parts, role == "assistant" and weight == 1)


def _part(part: Any, folder: Path) -> str | Picture:
    if not isinstance(part, dict):
        part = {"type": "text", "text": part}
    kind = str(part.get("type")).lower()
    if kind == "text" and isinstance(text := part.get("text"), str):
        try:
            text.encode()
        except UnicodeEncodeError:
            raise InputError("a text holds half of a surrogate pair") from None
        return text
    source = next(filter(None, map(part.get, ("image_url", "url", "path", "image"))), None)
    source = source.get("url") if isinstance(source, dict) else source
    if kind not in ("image", "image_url") or not isinstance(source, str):
        raise InputError('a part should be of "type" text with a "text", or image with a "url"')
    if source.startswith("data:"):
        try:
            return base64.b64decode(source.partition(",")[2])
        except ValueError:
            raise InputError("an image's data URL is not base64") from None
    if "://" in source:
        raise InputError("images are never fetched; give a data URL, or a file's path")
    return folder / source
