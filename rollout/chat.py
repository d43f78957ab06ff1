"""Renders a model's own chat template while keeping its markup apart from the text inside it."""

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from vagen_jax.errors import InputError
from vagen_jax.rollout.vocabulary import Vocabulary

Passage = tuple[str | int, ...]
"""Plain text and control-token ids. Text stays text, even if it spells a control token."""

_STAND_IN = "\ue000"  # A private-use character, which no template holds.


class ChatSegments(NamedTuple):
    """The markup around the texts of a conversation."""

    before_system: Passage
    system_to_user: Passage
    image: Passage  # With a single placeholder.
    user_to_assistant: Passage
    assistant_to_user: Passage  # Begins with the stop token.


def encode(vocabulary: Vocabulary, passage: Iterable[str | int]) -> list[int]:
    """Neighbouring texts are joined first, so that they merge as in the whole conversation."""
    ids: list[int] = []
    for is_text, run in itertools.groupby(passage, lambda item: isinstance(item, str)):
        items = list(run)
        ids += vocabulary.encode("".join(map(str, items))) if is_text else map(int, items)
    return ids


def render(vocabulary: Vocabulary, messages: Sequence[Mapping[str, Any]]) -> Passage:
    """Chat messages in transformers' form, with a single placeholder for each image."""
    texts: list[str] = []
    blanked = []
    for message in messages:
        content = message["content"]
        parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
        texts += [part["text"] for part in parts if part["type"] == "text"]
        parts = [part | {"text": _STAND_IN} if part["type"] == "text" else part for part in parts]
        blanked.append({**message, "content": _STAND_IN if isinstance(content, str) else parts})
    markup = _markup(vocabulary, blanked, len(texts), add_generation_prompt=False)
    return tuple(
        item for around, text in zip(markup, [*texts, ""], strict=True) for item in (*around, text)
    )


def cut_template(vocabulary: Vocabulary) -> ChatSegments:
    text = {"type": "text", "text": _STAND_IN}
    messages = [
        {"role": "system", "content": _STAND_IN},
        {"role": "user", "content": [text, {"type": "image"}, text]},
        {"role": "assistant", "content": _STAND_IN},
        {"role": "user", "content": _STAND_IN},
    ]
    *markup, generation_prompt = _markup(vocabulary, messages, 5, add_generation_prompt=True)
    segments = ChatSegments(*markup)
    if generation_prompt != segments.user_to_assistant:
        raise InputError("the chat template rewrites earlier turns, which is not supported")
    if segments.assistant_to_user[:1] != (vocabulary.stop_id,):
        raise InputError("the chat template does not end a reply with the end-of-sequence token")
    return segments


def expand_images(passage: Passage, image_token_id: int, counts: Iterable[int]) -> Passage:
    """Repeat each image's placeholder once for each of its tokens."""
    remaining = iter(counts)
    return tuple(
        copy
        for item in passage
        for copy in [item] * (next(remaining) if item == image_token_id else 1)
    )


def _markup(
    vocabulary: Vocabulary, messages: Sequence[Any], texts: int, add_generation_prompt: bool
) -> list[Passage]:
    rendered = vocabulary.tokenizer.apply_chat_template(
        list(messages), tokenize=False, add_generation_prompt=add_generation_prompt
    )
    pieces = str(rendered).split(_STAND_IN)
    if len(pieces) != texts + 1:
        raise InputError("the chat template drops or repeats a message, which is not supported")
    controls = vocabulary.control_ids
    pattern = "|".join(map(re.escape, sorted(controls, key=len, reverse=True)))
    return [
        tuple(controls.get(item, item) for item in re.split(f"({pattern})", piece) if item)
        for piece in pieces
    ]
