"""Renders a model's own chat template while keeping its markup apart from the text inside it."""

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from jinja2 import TemplateError

from vagen_jax.errors import InputError
from vagen_jax.models.spec import ModelSpec
from vagen_jax.rollout.vocabulary import Vocabulary

Passage = tuple[str | int, ...]
"""Plain text and control-token ids. Text stays text, even if it spells a control token."""

_STAND_IN = "\ue000"  # A private-use character, which no template holds.
_UNFINISHED_TAG = r"<[^<>\s]*\Z"  # The next text could complete it into a control token.
# Qwen3 would otherwise think first, and Llama 3.2 would put today's date in the system prompt.
_TRAINING_OPTIONS = {
    "add_generation_prompt": True,
    "enable_thinking": False,
    "date_string": "26 Jul 2024",
}
_EMPTY_THOUGHT = re.compile(r"<think>\s*</think>\s*\Z")


class ChatSegments(NamedTuple):
    """The markup around the texts of a conversation."""

    before_system: Passage
    system_to_user: Passage
    image: Passage  # With a single placeholder. Empty for a text model.
    user_to_assistant: Passage
    assistant_to_user: Passage  # Begins with the stop token.
    reply_indent: str  # Whitespace that the template leaves to the model, as after "Assistant:".
    user_to_earlier_reply: Passage  # As the template writes a finished turn, the indent included.


def encode(vocabulary: Vocabulary, passage: Iterable[str | int]) -> list[int]:
    """Neighbouring texts are joined first, so that they merge as in the whole conversation."""
    ids: list[int] = []
    for is_text, run in itertools.groupby(passage, lambda item: isinstance(item, str)):
        items = list(run)
        ids += vocabulary.encode("".join(map(str, items))) if is_text else map(int, items)
    return ids


def render(
    model: ModelSpec, vocabulary: Vocabulary, messages: Sequence[Mapping[str, Any]]
) -> Passage:
    """Chat messages in transformers' form, with a single placeholder for each image.

    The template sees the real texts, since some trim them or drop earlier reasoning.
    """
    hidden: list[str] = []

    def hide(match: re.Match[str]) -> str:
        hidden.append(match[0])
        return f"{_STAND_IN}{len(hidden) - 1}{_STAND_IN}"

    def safe(part: Mapping[str, Any]) -> Mapping[str, Any]:
        risky = f"{vocabulary.control_pattern}|{_STAND_IN}|{_UNFINISHED_TAG}"
        return {**part, "text": re.sub(risky, hide, part["text"])} if "text" in part else part

    def reveal(text: str) -> str:
        return re.sub(rf"{_STAND_IN}(\d+){_STAND_IN}", lambda match: hidden[int(match[1])], text)

    guarded = [{**message, "content": list(map(safe, parts_of(message)))} for message in messages]
    passage = _split_controls(vocabulary, _apply_template(model, guarded))
    return tuple(reveal(item) if isinstance(item, str) else item for item in passage)


def parts_of(message: Mapping[str, Any]) -> Sequence[Mapping[str, Any]]:
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def cut_template(model: ModelSpec, vocabulary: Vocabulary) -> ChatSegments:
    text = {"type": "text", "text": _STAND_IN}
    image = [] if model.config.vision is None else [{"type": "image"}]
    messages = [
        {"role": "system", "content": [text]},
        {"role": "user", "content": [text, *image, text]},
        {"role": "assistant", "content": [text]},
        {"role": "user", "content": [text]},
    ]
    pieces = _apply_template(model, messages, **_TRAINING_OPTIONS).split(_STAND_IN)
    if len(pieces) != 6:
        raise InputError("the chat template drops or repeats a message, which is not supported")
    system, user, picture, before_old_reply, after_reply, before_reply = pieces
    # An empty thought stays in the history, as the policy saw it, though the template drops it.
    opening = _EMPTY_THOUGHT.sub("", before_reply)
    indent = _EMPTY_THOUGHT.sub("", before_old_reply).removeprefix(opening)
    if not before_old_reply.startswith(opening) or indent.strip():
        raise InputError(
            "the chat template opens a new reply otherwise than an earlier one, as those of "
            "thinking models do; that is not supported"
        )
    cut = partial(_split_controls, vocabulary)
    segments = ChatSegments(
        cut(system),
        cut(user),
        cut(picture),
        cut(before_reply),
        cut(after_reply),
        indent,
        cut(before_old_reply),
    )
    if segments.assistant_to_user[:1] != (vocabulary.stop_id,):
        raise InputError("the chat template does not end a reply with a control token")
    if image and segments.image.count(model.config.image_token_id) != 1:
        raise InputError("the chat template does not write the model's image token for an image")
    return segments


def expand_images(
    model: ModelSpec, vocabulary: Vocabulary, passage: Passage, counts: Sequence[int]
) -> Passage:
    """Repeat each image's placeholder once for each of its tokens, as the processor does."""
    placeholder = model.config.image_token_id
    if passage.count(placeholder) != len(counts):
        raise InputError(
            f"the chat template wrote {passage.count(placeholder)} placeholders for "
            f"{len(counts)} images"
        )
    before, after = (
        _split_controls(vocabulary, "".join(tokens)) for tokens in model.family.around_image
    )
    expanded: list[str | int] = []
    remaining = iter(counts)
    for item in passage:
        expanded += [*before, *[item] * next(remaining), *after] if item == placeholder else [item]
    return tuple(expanded)


def split_trailing_spaces(passage: Passage) -> tuple[Passage, str]:
    """Such spaces merge with the word after them, so they belong with it."""
    if not passage or not isinstance(passage[-1], str):
        return passage, ""
    kept = passage[-1].rstrip(" ")
    return (*passage[:-1], kept), passage[-1][len(kept) :]


def _apply_template(model: ModelSpec, messages: Sequence[Mapping[str, Any]], **options: Any) -> str:
    if model.config.vision is None:  # The templates of text models take no list of parts.
        messages = [
            {**message, "content": "".join(part["text"] for part in message["content"])}
            for message in messages
        ]
    try:
        rendered = model.tokenizer.apply_chat_template(list(messages), tokenize=False, **options)
    except TemplateError as error:
        raise InputError(f"the chat template refuses this conversation: {error}") from None
    return str(rendered)


def _split_controls(vocabulary: Vocabulary, markup: str) -> Passage:
    items = re.split(f"({vocabulary.control_pattern})", markup)
    return tuple(vocabulary.control_ids.get(item, item) for item in items if item)
