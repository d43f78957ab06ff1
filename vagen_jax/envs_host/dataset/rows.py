"""Reads a row as a question, in the layouts of verl, EasyR1 and TRL or in plain columns."""

import base64
import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from vagen_jax.envs_host.dataset.files import Record
from vagen_jax.envs_host.dataset.settings import DatasetConfig
from vagen_jax.errors import InputError
from vagen_jax.inputs.redaction import kind_of
from vagen_jax.rollout.host.protocol import IMAGE

_PROMPTS = ("prompt", "problem", "question", "query", "messages", "input")
_ANSWERS = ("reward_model", "answer", "ground_truth", "solution", "answers", "label", "target")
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
    if config.image_key is not None and config.image_key not in record:
        raise InputError(_missing("pictures", record, "image_key"))
    listed = [each for each in (listed if isinstance(listed, list) else [listed]) if each]
    messages, inline = _messages(prompt)
    answer = _column(record, config.answer_key, _ANSWERS)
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
    if not (answers := list(_answers(answer))) and ":" not in config.reward:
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


def _answers(answer: Any) -> Iterator[str | int | float]:
    if isinstance(answer, dict):  # verl's, or SQuAD's.
        yield from _answers(answer.get("ground_truth", answer.get("target", answer.get("text"))))
    elif isinstance(answer, list):
        yield from (each for item in answer for each in _answers(item))
    elif isinstance(answer, int | float) and not isinstance(answer, bool):
        yield answer
    elif answer is not None and str(answer).strip():
        yield str(answer)
