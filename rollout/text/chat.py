"""Renders a model's own chat template while keeping its markup apart from the text inside it."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

from jinja2 import TemplateError

from vagen_jax.errors import InputError
from vagen_jax.models.loading.spec import ModelSpec
from vagen_jax.rollout.formats import THINK_CLOSE, THINK_OPEN
from vagen_jax.rollout.settings import RolloutConfig
from vagen_jax.rollout.text.vocabulary import Vocabulary

PromptParts = tuple[str | int, ...]
"""Plain text and control-token ids. Text stays text, even if it spells a control token."""

_Part = TypeVar("_Part")

_STAND_IN = "\ue000"  # A private-use character, which no template holds.
_UNFINISHED_TAG = r"<[^<>\s]*\Z"  # The next text could complete it into a control token.
# Llama 3.2 would otherwise put today's date in the system prompt.
_TRAINING_OPTIONS = {"add_generation_prompt": True, "date_string": "26 Jul 2024"}
_EMPTY_THOUGHT = re.compile(rf"{THINK_OPEN}\s*{THINK_CLOSE}(\s*)\Z")
_OPEN_THOUGHT = re.compile(rf"{THINK_OPEN}(\s*)\Z")


class ChatMarkup(NamedTuple):
    """The markup around the texts of a conversation."""

    before_system: PromptParts
    system_to_user: PromptParts
    image: PromptParts  # With a single placeholder. Empty for a text model.
    user_to_assistant: PromptParts  # For a model that is to think, it ends within the block.
    assistant_to_user: PromptParts  # Begins with the stop token.
    reply_indent: str  # Whitespace that the template leaves to the model, as after "Assistant:".
    user_to_earlier_reply: (
        PromptParts  # As the template writes a finished turn, the indent included.
    )
    user_to_direct_reply: PromptParts  # For one that is never thought about, such as a summary.
    after_thought: str  # Whitespace.
    trims_beside_images: bool

    def opening(self, *system: _Part) -> list[_Part | str | int]:
        """Returns a system message in the template's markup, up to the first user message."""
        return [*self.before_system, *system, *self.system_to_user]

    def head(self, *system: _Part) -> list[_Part | str | int]:
        """Returns the opening without any last spaces, which merge with the user's first word."""
        return [*self.before_system, *system, *split_trailing_spaces(self.system_to_user)[0]]

    def trimmed(self, parts: Sequence[str | _Part]) -> Iterator[str | _Part]:
        """Drops whitespace beside pictures, which are all parts but texts, if the template does."""
        for before, part, after in zip(["", *parts], parts, [*parts[1:], ""], strict=False):
            if self.trims_beside_images and isinstance(part, str):
                part = part if isinstance(before, str) else part.lstrip()
                part = part if isinstance(after, str) else part.rstrip()
            yield part


class _Markup(NamedTuple):
    """What a template writes around the texts of two exchanges."""

    system: str
    user: str
    picture: str
    before_old_reply: str
    after_reply: str
    before_reply: str


def encode(vocabulary: Vocabulary, passage: Iterable[str | int]) -> list[int]:
    """Tokenises a mix of plain text and control-token ids.

    Neighbouring texts are joined first, so that they merge as in the whole conversation.
    """
    ids: list[int] = []
    for is_text, run in itertools.groupby(passage, lambda item: isinstance(item, str)):
        items = list(run)
        ids += vocabulary.encode("".join(map(str, items))) if is_text else map(int, items)
    return ids


def render(
    model: ModelSpec, vocabulary: Vocabulary, messages: Sequence[Mapping[str, Any]], **options: Any
) -> PromptParts:
    """Applies the chat template to messages in transformers' form.

    Each image becomes a single placeholder. The template sees the real texts, since some trim them
    or drop earlier reasoning. Only what could pass for a control token is hidden from it.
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
    passage = _split_controls(vocabulary, _apply_template(model, guarded, **options))
    return tuple(reveal(item) if isinstance(item, str) else item for item in passage)


def render_opening(
    model: ModelSpec, vocabulary: Vocabulary, messages: Sequence[Mapping[str, Any]], **options: Any
) -> PromptParts:
    """Renders messages as training shows them, up to the end of the last one's content."""
    *earlier, last = messages
    marked = {**last, "content": [*parts_of(last), {"type": "text", "text": _STAND_IN}]}
    parts = render(model, vocabulary, [*earlier, marked], **_TRAINING_OPTIONS, **options)
    end = max(n for n, part in enumerate(parts) if isinstance(part, str) and _STAND_IN in part)
    return (*parts[:end], str(parts[end]).rpartition(_STAND_IN)[0])


def parts_of(message: Mapping[str, Any]) -> Sequence[Mapping[str, Any]]:
    """Returns a message's content as a list of parts, even if it is a plain string."""
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def thinks(model: ModelSpec, config: RolloutConfig) -> bool:
    """Returns whether the model replies through its thinking channel.

    If the config is silent, it does only if the template opens a thought even when asked not to.
    """
    if config.asks_for_thought or config.thinking is False:
        return config.asks_for_thought
    return bool(_OPEN_THOUGHT.search(_markup(model, thinking=False).before_reply))


def split_chat_template(
    model: ModelSpec, vocabulary: Vocabulary, thinking: bool = False
) -> ChatMarkup:
    """Cuts a chat template into the markup from which any conversation can be put together.

    Any thought, even an empty one, stays in the history as the policy saw it. Many templates drop
    it there, and a learner that read their version would score other tokens than were sampled.
    """
    markup = _markup(model, thinking=False)
    direct, earlier = _with_thought_closed(markup.before_reply), markup.before_old_reply
    opening, empty_thought = _EMPTY_THOUGHT.sub("", direct), _EMPTY_THOUGHT.search(direct)
    indent = _EMPTY_THOUGHT.sub("", earlier).removeprefix(opening)
    if not earlier.startswith(opening) or indent.strip():
        raise InputError(
            "the chat template opens a new reply otherwise than an earlier one, which is not "
            "supported"
        )
    if thinking:
        markup = _markup(model, thinking=True)
    cut = partial(_split_controls, vocabulary)
    segments = ChatMarkup(
        before_system=cut(markup.system),
        system_to_user=cut(markup.user),
        image=cut(markup.picture),
        user_to_assistant=cut(_with_thought_open(markup) if thinking else direct),
        assistant_to_user=cut(markup.after_reply),
        reply_indent=indent,
        user_to_earlier_reply=cut(earlier),
        user_to_direct_reply=cut(direct),
        after_thought=empty_thought[1] if empty_thought else "",
        trims_beside_images=_trims_beside_images(model),
    )
    if segments.assistant_to_user[:1] != (vocabulary.stop_id,):
        raise InputError("the chat template does not end a reply with a control token")
    if model.config.vision and segments.image.count(model.config.image_token_id) != 1:
        raise InputError("the chat template does not write the model's image token for an image")
    return segments


def expand_images(
    model: ModelSpec, vocabulary: Vocabulary, passage: PromptParts, counts: Sequence[int]
) -> PromptParts:
    """Repeats each image's placeholder once for each of its tokens, as the processor does."""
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


def split_trailing_spaces(passage: PromptParts) -> tuple[PromptParts, str]:
    """Splits off the spaces at the end, which a tokenizer merges with the word after them."""
    if not passage or not isinstance(passage[-1], str):
        return passage, ""
    kept = passage[-1].rstrip(" ")
    return (*passage[:-1], kept), passage[-1][len(kept) :]


def _markup(model: ModelSpec, thinking: bool) -> _Markup:
    """Renders a conversation of stand-ins, to see what the template writes between them."""
    text = {"type": "text", "text": _STAND_IN}
    image = [] if model.config.vision is None else [{"type": "image"}]
    messages = [
        {"role": "system", "content": [text]},
        {"role": "user", "content": [text, *image, text]},
        {"role": "assistant", "content": [text]},
        {"role": "user", "content": [text]},
    ]
    rendered = _apply_template(model, messages, enable_thinking=thinking, **_TRAINING_OPTIONS)
    if len(pieces := rendered.split(_STAND_IN)) != len(_Markup._fields):
        raise InputError("the chat template drops or repeats a message, which is not supported")
    return _Markup(*pieces)


def _with_thought_closed(before_reply: str) -> str:
    """Closes a thought that the markup leaves open, spaced as Qwen's templates space it."""
    opened = _OPEN_THOUGHT.search(before_reply)
    return f"{before_reply}{opened[1]}{THINK_CLOSE}{opened[1] * 2}" if opened else before_reply


def _with_thought_open(markup: _Markup) -> str:
    """Returns the markup before a reply, ending within an open thought.

    Some templates leave it to the model to open one. We do it, so that every reply is alike.
    """
    if _OPEN_THOUGHT.search(markup.before_reply):
        return markup.before_reply
    return _EMPTY_THOUGHT.sub("", markup.before_old_reply) + THINK_OPEN


def _apply_template(model: ModelSpec, messages: Sequence[Mapping[str, Any]], **options: Any) -> str:
    """Renders messages, with plain strings as contents if the template cannot take lists."""
    if model.config.vision is None or _prints_lists(model):
        messages = list(map(_as_one_text, messages))
    rendered, written = _rendered(model, messages, **options), model.family.image_in_template
    if written is None:
        return rendered
    placeholder = model.tokenizer.convert_ids_to_tokens(model.config.image_token_id)
    return rendered.replace(written, str(placeholder))


def _trims_beside_images(model: ModelSpec) -> bool:
    """Returns whether the template drops the whitespace between a text and a picture."""
    text = {"type": "text", "text": f"{_STAND_IN}\t"}
    messages = [{"role": "user", "content": [text, {"type": "image"}, text]}]
    return model.config.vision is not None and "\t" not in _apply_template(model, messages)


def _prints_lists(model: ModelSpec) -> bool:
    """Returns whether the template prints a list of parts as Python would.

    GLM-4.1V's does, as it takes such a list from the user and from no one else.
    """
    parts = [{"type": "text", "text": _STAND_IN}]
    messages = [{"role": role, "content": parts} for role in ("user", "assistant")]
    return repr(parts) in _rendered(model, messages)


def _as_one_text(message: Mapping[str, Any]) -> Mapping[str, Any]:
    if any(part["type"] != "text" for part in message["content"]):
        return message
    return {**message, "content": "".join(part["text"] for part in message["content"])}


def _rendered(model: ModelSpec, messages: Sequence[Mapping[str, Any]], **options: Any) -> str:
    try:
        rendered = model.tokenizer.apply_chat_template(list(messages), tokenize=False, **options)
    except TemplateError as error:
        raise InputError(f"the chat template refuses this conversation: {error}") from None
    return str(rendered)


def _split_controls(vocabulary: Vocabulary, markup: str) -> PromptParts:
    """Cuts a template's output at its control tokens, which become their ids."""
    items = re.split(f"({vocabulary.control_pattern})", markup)
    return tuple(vocabulary.control_ids.get(item, item) for item in items if item)
