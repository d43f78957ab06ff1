"""Reads one record of a chat file, in any of the layouts that the common trainers use."""

from pathlib import Path
from typing import Any, NamedTuple

from vagen_jax.errors import InputError
from vagen_jax.training.cold_start.chat_messages import (
    ListedPictures,
    Message,
    first_of,
    read_message,
    stated_fields,
    switches,
)

CHAT_VERSION = 1
MAX_CHAT_TOKENS = 2**15
# Measured before the text is tokenised, which takes hundreds of times its size in memory.
MAX_CHAT_CHARACTERS = 2**20

_NO_LAYOUT = (
    'each record should be an object with a list of "messages" or "conversations", a "prompt" and '
    'a "completion", an "instruction" and an "output", or a "query" and a "response"'
)


class Chat(NamedTuple):
    """One conversation of a chat file."""

    where: str  # File and line.
    system: str | None
    messages: list[Message]  # The user's and the assistant's by turns.


def read_record(record: Any, where: str, folder: Path) -> Chat:
    """Returns the conversation up to its last reply that is learnt."""
    fields = stated_fields(record) if isinstance(record, dict) else {}
    if fields.get("version", CHAT_VERSION) != CHAT_VERSION:
        raise InputError(f"this release reads chat version {CHAT_VERSION} only")
    for name, is_on in switches(fields).items():
        if not is_on:
            raise InputError(
                f'"{name}" marks this conversation as one not to imitate; take such records out'
            )
    messages = _messages(fields, folder)
    system = "".join(map(str, messages.pop(0).parts)) if _has_system(messages) else None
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
    texts = (part for message in messages for part in message.parts if isinstance(part, str))
    if (size := len(system or "") + sum(map(len, texts))) > MAX_CHAT_CHARACTERS:
        raise InputError(
            f"the conversation has {size} characters, and the limit is {MAX_CHAT_CHARACTERS}"
        )
    return Chat(where, system, messages)


def _messages(fields: dict[str, Any], folder: Path) -> list[Message]:
    context, rest = _split_by_layout(fields)
    images = fields.get("images") or fields.get("image")
    _check_counts([*context, *rest], images)
    listed = ListedPictures(images, folder)
    messages = [read_message(each, listed, folder)._replace(is_taught=False) for each in context]
    messages += [read_message(each, listed, folder) for each in rest]
    listed.check_all_used()
    # As in the other trainers, a system message wins over the field.
    if not _has_system(messages) and (system := first_of(fields, "system", "system_prompt")):
        messages.insert(0, read_message(_message("system", system), listed, folder))
    return messages


def _check_counts(messages: list[Any], images: Any) -> None:
    """Raises InputError if a record has more messages, images or parts than it may have tokens."""
    contents = (first_of(each, "content", "value") for each in messages if isinstance(each, dict))
    for name, lists in (("messages", [messages]), ("images", [images]), ("parts", contents)):
        if sum(len(each) for each in lists if isinstance(each, list)) > MAX_CHAT_TOKENS:
            raise InputError(f"the record has more than the limit of {MAX_CHAT_TOKENS} {name}")


def _split_by_layout(fields: dict[str, Any]) -> tuple[list[Any], list[Any]]:
    """Returns the messages that are only context, and those whose replies may be learnt."""
    if isinstance(listed := first_of(fields, "messages", "conversations", "conversation"), list):
        return [], [message for item in listed for message in _unpaired(item)]
    if {"prompt", "completion"} <= fields.keys():  # TRL learns only the completion.
        return _as_list("user", fields["prompt"]), _as_list("assistant", fields["completion"])
    if {"instruction", "output"} <= fields.keys():  # Alpaca.
        asked = fields["instruction"], fields.get("input", "")
        if not all(isinstance(text, str) for text in asked):
            raise InputError('"instruction" and "input" should be text')
        last = ["\n".join(filter(None, asked)), fields["output"]]
    elif {"query", "response"} <= fields.keys():
        last = [fields["query"], fields["response"]]
    else:
        raise InputError(_NO_LAYOUT)
    history = fields.get("history") or []
    pairs = [*history, last] if isinstance(history, list) else [history]
    if not all(isinstance(pair, list) and list(map(type, pair)) == [str, str] for pair in pairs):
        raise InputError('a question and its reply should be text, and "history" a list of pairs')
    return [], [
        message
        for asked, said in pairs
        for message in (_message("user", asked), _message("assistant", said))
    ]


def _unpaired(item: Any) -> list[Any]:
    """Returns an item's messages: two if it holds a question and its reply, as in ms-swift."""
    if not isinstance(item, dict) or item.get("assistant") is None:
        return [item]
    return [
        _message("user", first_of(item, "human", "user")),
        item | _message("assistant", item["assistant"]),
    ]


def _as_list(role: str, side: Any) -> list[Any]:
    return side if isinstance(side, list) else [_message(role, side)]


def _message(role: str, content: Any) -> dict[str, Any]:
    return {"role": role, "content": content}


def _has_system(messages: list[Message]) -> bool:
    return bool(messages) and messages[0].role == "system"
