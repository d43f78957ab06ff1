"""Reads one message of a chat file: its role, its text and pictures, and whether it is learnt.

Trainers have many fields that say what to learn. Each is honoured, or refused by name.
"""

import base64
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from vagen_jax.errors import InputError
from vagen_jax.rollout.formats import THINK_CLOSE, THINK_OPEN
from vagen_jax.rollout.host.protocol import IMAGE

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "bot"), "assistant"),
}
_THOUGHTS = ("reasoning_content", "reasoning", "thinking")
# The fields that turn the loss on or off: OpenAI's, ms-swift's two, LLaMA-Factory's,
# Axolotl's two, and those of KTO.
_SWITCHES = ("weight", "loss", "loss_scale", "loss_weight", "train", "training", "label", "kto_tag")
_NO_TOOLS = "tool calls cannot be learnt; write them out as the text that the model should see"
_LIKE_A_SWITCH = re.compile(r"(^|_)(weights?|loss|masks?|masked|train|training)(_|$)")
_REASONS = {
    _NO_TOOLS: ("tools", "functions", "tool_calls", "function_call"),
    "only text and images can be learnt": ("videos", "video", "audios", "audio", "objects"),
    "a cold start learns from one reply, and not from a preference between two": (
        *("chosen", "rejected", "rejected_response", "rejected_messages", "negative_messages"),
    ),
    "the run's config decides how the chat template is used": ("chat_template_kwargs",),
    "chats are tokenised here, from their text": ("input_ids",),
}
_UNSUPPORTED = {field: reason for reason, fields in _REASONS.items() for field in fields}
_SPELLINGS = {"true": 1, "1": 1, "false": 0, "0": 0}
# In their own trainers these ask to learn a user's text too. The other switches do not apply to it.
_SWITCHES_OF_ANY_ROLE = ("train", "training", "loss_weight")

Picture = bytes | Path
"""An image file's bytes or path. Decoded frames could be many times the size of the chat file."""


class Message(NamedTuple):
    """One message of a conversation. `is_taught` marks a reply that the loss counts."""

    role: str
    parts: tuple[str | Picture, ...]
    is_taught: bool = False


class ListedPictures:
    """The pictures that a record lists beside its messages, to be handed out to their markers."""

    def __init__(self, listed: Any, folder: Path) -> None:
        sources = listed if isinstance(listed, list) else [listed] if listed else []
        self._pictures = [_picture(source, folder) for source in sources]
        self._markers = 0

    def take(self) -> Picture:
        """Returns the next picture, or an empty one, so that `check_all_used` has both counts."""
        self._markers += 1
        return self._pictures[self._markers - 1] if self._markers <= len(self._pictures) else b""

    def check_all_used(self) -> None:
        """Raises InputError unless there was one marker for each picture."""
        if self._markers != len(self._pictures):
            raise InputError(
                f'"images" lists {len(self._pictures)}, and the user\'s messages mark '
                f"{self._markers}; put one {IMAGE} where each picture belongs"
            )


def read_message(message: Any, listed: ListedPictures, folder: Path) -> Message:
    """Reads a message in OpenAI's, transformers' or ShareGPT's form. Paths start from `folder`."""
    fields = stated_fields(message) if isinstance(message, dict) else {}
    role, content = _role(fields), first_of(fields, "content", "value")
    if not isinstance(content, str | list):
        raise InputError('a message\'s "content" should be text, or a list of parts')
    if fields.get("images") or fields.get("image"):
        raise InputError('"images" should stand beside "messages", and not within one')
    parts = [
        stated_fields(part) if isinstance(part, dict) else {"type": "text", "text": part}
        for part in ([content] if isinstance(content, str) else content)
    ]
    pieces = _thought(fields, parts) if role == "assistant" else []
    for part in parts:
        pieces += _pieces(part, listed if role == "user" else None, folder)
    return Message(role, tuple(pieces), _is_taught(role, fields, parts))


def stated_fields(group: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the fields of a record, a message or a part, and refuses those that we cannot honour.

    A null counts as absent, since Arrow gives every row the fields of all the others.
    """
    fields = {name: value for name, value in group.items() if value is not None}
    for name, value in fields.items():
        if value in ("", "[]", [], {}):
            continue
        if name in _UNSUPPORTED:
            raise InputError(f'"{name}" is not supported: {_UNSUPPORTED[name]}')
        # `demonstrate` writes a sentence under "labels", and other trainers a list of targets.
        is_targets = name == "labels" and not isinstance(value, str)
        if is_targets or (_LIKE_A_SWITCH.search(name) and name not in _SWITCHES):
            raise InputError(
                f'"{ascii(name)[1:-1]:.60}" is not supported: to say what is learnt, give each '
                'reply a "weight" of 0 or 1'
            )
    return fields


def switches(fields: Mapping[str, Any]) -> dict[str, bool]:
    """Returns whether each switch among these fields is on."""
    found = {name: fields[name] for name in _SWITCHES if name in fields}
    for name, value in found.items():
        found[name] = _SPELLINGS.get(value.lower()) if isinstance(value, str) else value
        if found[name] not in (0, 1):
            raise InputError(f'"{name}" should be 0 or 1, or false or true')
    return {name: bool(value) for name, value in found.items()}


def first_of(fields: Mapping[str, Any], *names: str) -> Any:
    """Returns the value of the first of these synonyms that is there, or None."""
    return next((fields[name] for name in names if fields.get(name) is not None), None)


def _role(fields: dict[str, Any]) -> str:
    if not isinstance(role := first_of(fields, "role", "from"), str):
        raise InputError('each message should be an object with a "role" and "content"')
    if (role := role.strip().lower()) in _ROLES:
        return _ROLES[role]
    is_tool = role.startswith(("tool", "function", "observation", "ipython"))
    cause = _NO_TOOLS if is_tool else "use system, user or assistant"
    raise InputError(f"the role {role[:40]!r} is not supported: {cause}")


def _is_taught(role: str, fields: dict[str, Any], parts: list[dict[str, Any]]) -> bool:
    own, of_parts = switches(fields), list(map(switches, parts))
    if role != "assistant":
        for name in _SWITCHES_OF_ANY_ROLE:
            if any(each.get(name) for each in (own, *of_parts)):
                raise InputError(f'"{name}" is on for the {role}, but only the assistant is learnt')
        return False
    verdicts = {all(each.values()) for each in of_parts}
    if len(verdicts) > 1:
        name = next(name for each in of_parts for name, is_on in each.items() if not is_on)
        raise InputError(f'"{name}" is off for a part of a reply, and a reply is learnt whole')
    return all(own.values()) and all(verdicts)


def _thought(fields: dict[str, Any], parts: list[dict[str, Any]]) -> list[str | Picture]:
    """Puts back the thought that a server split off a reply into a field of its own."""
    name = next((name for name in _THOUGHTS if fields.get(name)), None)
    if name is None:
        return []
    if not isinstance(fields[name], str):
        raise InputError(f'"{name}" should be text')
    if any(THINK_CLOSE in str(_text_of(part)) for part in parts):
        raise InputError(f'a reply has a thought both in "{name}" and in its "content"')
    return [_encodable(THINK_OPEN + fields[name] + THINK_CLOSE)]


def _pieces(
    part: dict[str, Any], listed: ListedPictures | None, folder: Path
) -> list[str | Picture]:
    """Returns the texts and pictures in one part of a message.

    Without `listed`, the part is not a user's, and a marker in it is only text.
    """
    kind = str(part.get("type")).lower()
    if kind in ("text", "input_text", "output_text") and isinstance(text := _text_of(part), str):
        if listed is None or IMAGE not in text:
            return [_encodable(text)]
        first, *others = _encodable(text).split(IMAGE)
        pieces = [first, *(piece for after in others for piece in (listed.take(), after))]
        return [piece for piece in pieces if piece != ""]
    if kind not in ("image", "image_url", "input_image"):
        raise InputError(
            f'a part should be of "type" text with a "text", or image; this one is {kind[:40]!r}'
        )
    if listed is None:
        raise InputError("only a user's message can hold an image")
    is_marker = not any(part.get(name) for name in part.keys() - {"type", "index"})
    return [listed.take() if is_marker else _picture(part, folder)]


def _text_of(part: dict[str, Any]) -> Any:
    return first_of(part, "text", "value", "content")


def _encodable(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InputError("a text holds half of a surrogate pair") from None
    return text


def _picture(source: Any, folder: Path) -> Picture:
    """Reads a path or a data URL, bare or within any of the objects that trainers wrap it in."""
    while isinstance(source, dict):
        if data := first_of(source, "base64", "bytes", "data"):
            return _from_base64(data)
        names = "image_url", "url", "path", "image", "source", "value"
        source = next(filter(None, map(source.get, names)), None)
    if not isinstance(source, str):
        raise InputError('an image should be a path or a data URL, bare or under "path" or "url"')
    if source.startswith("data:"):
        return _from_base64(source)
    if "://" in (path := source.removeprefix("file://")):
        raise InputError("images are never fetched; give a data URL, or a file's path")
    return folder / path


def _from_base64(data: Any) -> bytes:
    try:
        return base64.b64decode(str(data).rpartition(",")[2])
    except ValueError:
        raise InputError("an image's data is not base64") from None
