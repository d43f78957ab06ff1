"""The fields with which trainers say what to learn. Each is honoured, or refused by name."""

import re
from collections.abc import Mapping
from typing import Any

from vagen_jax.errors import InputError

# OpenAI's, ms-swift's two, LLaMA-Factory's, Axolotl's two, and those of KTO.
SWITCHES = ("weight", "loss", "loss_scale", "loss_weight", "train", "training", "label", "kto_tag")
NO_TOOLS = "tool calls cannot be learnt; write them out as the text that the model should see"

_LIKE_A_SWITCH = re.compile(r"(^|_)(weights?|loss|masks?|masked|train|training)(_|$)")
_REASONS = {
    NO_TOOLS: ("tools", "functions", "tool_calls", "function_call"),
    "only text and images can be learnt": ("videos", "video", "audios", "audio", "objects"),
    "a cold start learns from one reply, and not from a preference between two": (
        *("chosen", "rejected", "rejected_response", "rejected_messages", "negative_messages"),
    ),
    "the run's config decides how the chat template is used": ("chat_template_kwargs",),
    "chats are tokenised here, from their text": ("input_ids",),
}
_UNSUPPORTED = {field: reason for reason, fields in _REASONS.items() for field in fields}
_SPELLINGS = {"true": 1, "1": 1, "false": 0, "0": 0}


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
        if is_targets or (_LIKE_A_SWITCH.search(name) and name not in SWITCHES):
            raise InputError(
                f'"{ascii(name)[1:-1]:.60}" is not supported: to say what is learnt, give each '
                'reply a "weight" of 0 or 1'
            )
    return fields


def switches(fields: Mapping[str, Any]) -> dict[str, bool]:
    """Returns whether each switch among these fields is on."""
    found = {name: fields[name] for name in SWITCHES if name in fields}
    for name, value in found.items():
        found[name] = _SPELLINGS.get(value.lower()) if isinstance(value, str) else value
        if found[name] not in (0, 1):
            raise InputError(f'"{name}" should be 0 or 1, or false or true')
    return {name: bool(value) for name, value in found.items()}


def first_of(fields: Mapping[str, Any], *names: str) -> Any:
    """Returns the value of the first of these synonyms that is there, or None."""
    return next((fields[name] for name in names if fields.get(name) is not None), None)
