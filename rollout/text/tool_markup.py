"""How a chat template offers tools and shows their results, and our own way if it cannot."""

import json
from contextlib import suppress
from typing import Any, NamedTuple

from vagen_jax.errors import InputError
from vagen_jax.models.loading.spec import ModelSpec
from vagen_jax.rollout.text import chat
from vagen_jax.rollout.text.vocabulary import Vocabulary

_MARK = "\ue001"
_PROBE = {
    "name": "probe_7",
    "description": "Probes.",
    "parameters": {"type": "object", "properties": {}},
}
_OPEN, _CLOSE = "<tool_response>\n", "\n</tool_response>"


class ToolMarkup(NamedTuple):
    """The markup around a run of results, from a reply's stop token to the end of the last."""

    lists_tools: bool  # The template has a place for tools. Otherwise we list them in words.
    before: chat.PromptParts
    between: chat.PromptParts
    after: chat.PromptParts


def tool_markup(model: ModelSpec, vocabulary: Vocabulary, markup: chat.ChatMarkup) -> ToolMarkup:
    """Cuts the markup out of the template. Results that it cannot show go in a user's message."""

    def cut(*roles: str, **options: Any) -> list[chat.PromptParts]:
        messages = [{"role": role, "content": _MARK} for role in roles]
        return _split(
            chat.render(model, vocabulary, messages, add_generation_prompt=True, **options)
        )

    tools, lists_tools = [{"type": "function", "function": _PROBE}], False
    with suppress(InputError, ValueError, TypeError):
        lists_tools = str(_PROBE["name"]) in str(cut("system", "user", tools=tools))
        *_, before, between, after = cut("user", "assistant", "tool", "tool", tools=tools)
        closing = cut("user")[-1]
        is_usual = before[:1] == (vocabulary.stop_id,) and after[-len(closing) :] == closing
        if lists_tools and is_usual:
            return ToolMarkup(True, before, between, after[: -len(closing)])
    return ToolMarkup(
        lists_tools, (*markup.assistant_to_user, _OPEN), (f"{_CLOSE}\n{_OPEN}",), (_CLOSE,)
    )


def tools_in_words(schemas: str) -> str:
    """Offers tools in a system prompt, for a template or an API that is given no list of them."""
    listed = "\n".join(
        json.dumps(each["function"], ensure_ascii=False) for each in json.loads(schemas)
    )
    return (
        f"You can use these tools:\n{listed}\nTo use one, end your reply with a call such as\n"
        '<tool_call>\n{"name": "a tool", "arguments": {"an argument": "a value"}}\n</tool_call>\n'
        "and you will be shown the result. A reply without a call is your answer."
    )


def _split(parts: chat.PromptParts) -> list[chat.PromptParts]:
    pieces: list[list[str | int]] = [[]]
    for part in parts:
        first, *rest = part.split(_MARK) if isinstance(part, str) else [part]
        pieces[-1] += [first] * (first != "")
        pieces += [[text] if text else [] for text in rest]
    return list(map(tuple, pieces))
