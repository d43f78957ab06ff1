"""Reads a row as a question, in the layouts of verl, EasyR1 and TRL or in plain columns."""

import base64
import hashlib
import json
import math
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from vagen_jax.envs_host.dataset.files import Record
from vagen_jax.envs_host.dataset.settings import DatasetConfig
from vagen_jax.errors import InputError
from vagen_jax.inputs.redaction import kind_of
from vagen_jax.rollout.host.protocol import IMAGE

_PROMPTS = ("prompt", "problem", "question", "query", "messages", "input")
_ANSWERS = ("reward_model", "answer", "ground_truth", "solution", "answers", "label", "target")
_PICTURE_NAME = re.compile(r"\S+\.(png|jpe?g|webp)", re.IGNORECASE)
_IMAGES = ("images", "image")

Source = bytes | Path


class Question(NamedTuple):
    """What a row shows, and what it takes for an answer."""

    messages: list[tuple[str, str]]  # Roles and texts, with one `IMAGE` for each picture.
    pictures: list[Source]
    answers: list[str | int | float]  # Any of them is right.

    def digest(self, folder: Path | None) -> int:
        """Returns a hash that is equal for rows which ask the same, wherever their folder is."""
        digest = hashlib.blake2b(json.dumps(self.messages).encode(), digest_size=8)
        for each in self.pictures:
            is_path = isinstance(each, Path)
            digest.update(os.fsencode(each).removeprefix(os.fsencode(folder or "") * is_path))
        return int.from_bytes(digest.digest())


def read_question(record: Record, config: DatasetConfig, folder: Path | None) -> Question:
    """Returns a row's question, or raises `InputError` with what is wrong with it."""
    prompt = _column(record, config.prompt_key, _PROMPTS)
    if not prompt:
        raise InputError(_missing("question", record, "prompt_key"))
    listed = _column(record, config.image_key, _IMAGES)
    if record.get("videos") or record.get("video"):
        raise InputError("it has a video, and only pictures can be shown")
    listed = [each for each in (listed if isinstance(listed, list) else [listed]) if each]
    messages, inline = _messages(_parsed(prompt, ('[{"role"', '[{"content"')))
    if not (listed or inline or config.image_key == ""):
        for name in (name for name, value in record.items() if _holds_picture(value)):
            raise InputError(
                f"its column {name} seems to hold a picture; set env.config.image_key to that "
                'name, or to "" to show none'
            )
    answer = _parsed(
        _column(record, config.answer_key, (*_ANSWERS, "completion")),
        ('{"style"', '{"ground_truth"'),
    )
    if messages[-1][0] == "assistant":  # A finished chat, whose last message is the answer.
        said = messages.pop()[1]
        answer = said if answer is None else answer
    roles = [role for role, _ in messages]
    chat = roles[roles[:1] == ["system"] :]
    if chat != ["user", *["assistant", "user"] * (len(chat) // 2)]:
        raise InputError("after any system message, user and assistant should take turns")

    if listed and not inline:
        first = len(roles) - len(chat)
        messages[first], inline = (
            ("user", IMAGE * len(listed) + messages[first][1]),
            [None] * len(listed),
        )
    if inline.count(None) != len(listed) and (None in inline or len(inline) != len(listed)):
        raise InputError(f"it has {inline.count(None)} {IMAGE} markers and {len(listed)} pictures")
    left = iter(listed)
    pictures = [_source(next(left) if each is None else each, folder) for each in inline]
    if config.system_prompt is not None and roles[0] != "system":
        messages.insert(0, ("system", config.system_prompt))
    if config.instruction is not None:
        messages[-1] = "user", f"{messages[-1][1]}\n{config.instruction}"
    if (
        not (answers := list(_answers(answer, is_choice=answer is record.get("answers"))))
        and ":" not in config.reward
    ):
        raise InputError(_missing("answer", record, "answer_key"))
    return Question(messages, pictures, answers)


def _column(record: Record, key: str | None, usual: Sequence[str]) -> Any:
    """Returns the value under a key, whose dots lead into groups, or in the first usual column."""
    if key is None:
        return next((record[name] for name in usual if record.get(name) is not None), None)
    value: Any = record
    for name in [key] if key in record else key.split("."):
        value = value.get(name) if isinstance(value, dict) else None
    return value


def _parsed(value: Any, starts: tuple[str, ...]) -> Any:
    """Reads a value that was stored as JSON text, as tables often hold nested ones."""
    if isinstance(value, str) and value.startswith(starts):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def _holds_picture(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(_holds_picture, value))
    if isinstance(value, dict):
        return value.keys() == {"bytes", "path"}
    return isinstance(value, str) and len(value) < 4096 and bool(_PICTURE_NAME.fullmatch(value))


def _missing(what: str, record: Record, key: str) -> str:
    columns = ", ".join(list(record)[:20])
    return (
        f"it has no {what}; if another column holds that, set env.config.{key} to one of: {columns}"
    )


def _messages(prompt: Any) -> tuple[list[tuple[str, str]], list[Any]]:
    """Returns a prompt's messages, and for each marker its picture, or None if it has none."""
    prompt = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
    if not isinstance(prompt, list) or not all(isinstance(each, dict) for each in prompt):
        raise InputError(
            f"its question should be text or a list of messages, not {kind_of(prompt)}"
        )
    messages, pictures = [], list[Any]()
    for message in prompt:
        content, text = message.get("content"), ""
        for part in content if isinstance(content, list) else [{"type": "text", "text": content}]:
            kind = part.get("type") if isinstance(part, dict) else None
            if kind == "text" and isinstance(part.get("text"), str):
                text += part["text"]
                pictures += [None] * part["text"].count(IMAGE)
            elif kind in ("image", "image_url"):
                text += IMAGE
                pictures.append(next(filter(None, map(part.get, (kind, "path", "url"))), None))
            else:
                raise InputError("a message's content should be text, or parts of text and images")
        if message.get("role") == "assistant" and IMAGE in text:
            raise InputError("an assistant's message cannot hold a picture")
        messages.append((str(message.get("role")), text))
    return messages, pictures


def _source(picture: Any, folder: Path | None) -> Source:
    """Returns a picture's bytes, or its path once that is known to exist."""
    if isinstance(picture, dict):
        picture = next(filter(None, map(picture.get, ("bytes", "path", "image", "url"))), None)
    if isinstance(picture, bytes):
        return picture
    if not isinstance(picture, str):
        raise InputError(f"a picture should be a path or bytes, not {kind_of(picture)}")
    if picture.startswith("data:"):
        try:
            return base64.b64decode(picture.partition(",")[2])
        except ValueError:
            raise InputError("a picture's data: URL is not valid base64") from None
    if folder is None or "://" in (picture := picture.removeprefix("file://")):
        raise InputError("a picture is a URL or a file elsewhere, and none is fetched")
    if not os.path.isfile(path := folder / os.path.expanduser(picture)):
        raise InputError(f"there is no picture {str(path)[:200]}")
    return path


def _answers(answer: Any, is_choice: bool = False) -> Iterator[str | int | float]:
    if isinstance(answer, dict):  # verl's, SQuAD's, or a message.
        keys = "ground_truth", "target", "text", "content"
        yield from _answers(next((answer[key] for key in keys if key in answer), None))
    elif isinstance(answer, list):
        if not is_choice and len(answer) > 1 and all(type(each) in (int, float) for each in answer):
            yield json.dumps(answer)  # Such as a box, or an order.
        else:
            yield from (each for item in answer for each in _answers(item))
    elif isinstance(answer, int | float) and not isinstance(answer, bool):
        yield from [answer] * (isinstance(answer, int) or math.isfinite(answer))
    elif answer is not None and str(answer).strip():
        yield str(answer)
