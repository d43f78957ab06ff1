"""Assembles each harness's prompts on the host, as messages and as tokens."""

import json
import os
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from vagen_jax.errors import InputError
from vagen_jax.rollout.dialogue import Dialogue, Part
from vagen_jax.rollout.harness import earlier_turns_shown, needs_summary
from vagen_jax.rollout.host.history import Exchange, HostHistory, Message, Prompt
from vagen_jax.rollout.host.protocol import IMAGE
from vagen_jax.rollout.record.history import View
from vagen_jax.rollout.settings import HarnessConfig
from vagen_jax.rollout.text import chat, prompts
from vagen_jax.rollout.text.tool_markup import ToolMarkup, tool_markup, tools_in_words

_PREFIX_STEP = 16  # Each length of prefix is compiled, so chance likenesses should not count.


class Contexts:
    """Says what an episode reads before each reply and each summary."""

    def __init__(self, dialogue: Dialogue, harness: HarnessConfig) -> None:
        self._dialogue, self._harness, self._markup = dialogue, harness, dialogue.markup
        _, spaces = chat.split_trailing_spaces(self._markup.system_to_user)
        self.heading = dialogue.encode([spaces, prompts.SUMMARY_HEADING])

    def head(self, history: HostHistory) -> list[int]:
        """Returns the system prompt's tokens, up to where the first user message begins."""
        if _is_rendered_whole(history):
            parts = self._rendered(history, [("user", "")], ())
            return self._dialogue.encode(chat.split_trailing_spaces(parts)[0])
        system = self._dialogue.with_images(history.system.text, history.system.image_tokens)
        return self._dialogue.encode(self._markup.head(*system))

    def shared_prefix(self, histories: Sequence[HostHistory]) -> list[int]:
        """Returns text tokens with which every row of these episodes begins, and at least one."""
        heads = [self.head(history) for history in histories if history.views]
        common = list(os.path.commonprefix(heads))
        if self._dialogue.image_token_id in common:
            common = common[: common.index(self._dialogue.image_token_id)]
        controls = set(self._dialogue.vocabulary.control_ids.values())
        # Text after a head's last control token may merge with the observation.
        settled = min(
            max((place for place, id_ in enumerate(head) if id_ in controls), default=0)
            for head in heads
        )
        return common[: max(min(len(common), settled) // _PREFIX_STEP * _PREFIX_STEP, 1)]

    def prompt(self, history: HostHistory, summary: Exchange | None) -> Prompt:
        """Returns the prompt of the next turn, before which `summary` was written."""
        turn = len(history.turns)
        view = history.views[turn]
        if summary is not None:
            return self._opening(history, [[prompts.SUMMARY_HEADING, summary, "\n", view]])
        if turn and self._harness.name != "no_concat":
            return self._following(history, turn, [view])
        shown = range(turn - earlier_turns_shown(self._harness, turn), turn)
        past = [[part] for at in shown for part in (history.views[at], history.turns[at].exchange)]
        return self._opening(history, [*past, [view]])

    def summary_request(self, history: HostHistory) -> Prompt | None:
        """Returns the prompt that asks for a summary, if one is due."""
        if self._harness.name != "compact" or not history.turns:
            return None
        if not needs_summary(self._harness, *self.tokens_used(history)):
            return None
        return self._following(history, len(history.turns), [prompts.SUMMARY_REQUEST], direct=True)

    def tokens_used(self, history: HostHistory) -> tuple[int, int]:
        """Counts the tokens of the latest conversation, and those of its last turn."""
        last = len(history.turns) - 1
        seen = self.first_turn(history)
        if last:
            seen = len(self._following(history, last, [history.views[last]]).ids)
        return tokens_in_row(history), seen + len(history.turns[last].exchange.said)

    def first_turn(self, history: HostHistory) -> int:
        """Counts the tokens of the first observation."""
        return len(self._opening(history, [[history.views[0]]]).ids) - len(self.head(history))

    def _opening(self, history: HostHistory, messages: Sequence[Message]) -> Prompt:
        """Returns a prompt that begins a conversation. Its messages alternate, the user's first."""
        parts, closing = self._first_message(history, messages[0]), self._markup.user_to_assistant
        for reply, message in zip(messages[1::2], messages[2::2], strict=True):
            parts += [*closing, *self._parts(history, reply), *self._after_reply(history, message)]
        frames = _frames([history.system], *messages)
        return Prompt(messages, self._dialogue.encode([*parts, *closing]), frames, opens_row=True)

    def _following(
        self, history: HostHistory, turn: int, message: Message, direct: bool = False
    ) -> Prompt:
        """Returns a prompt that goes on after the turn before. A `direct` reply has no thought."""
        markup, previous = self._markup, history.turns[turn - 1]
        # After a reply that was cut off, the template supplies the stop token.
        parts = self._after_reply(history, message)[not previous.cut_off :]
        closing = markup.user_to_direct_reply if direct else markup.user_to_assistant
        messages = [*previous.exchange.prompt.messages, [previous.exchange], message]
        ids = self._dialogue.encode([*parts, *closing])
        return Prompt(messages, ids, _frames(message), opens_row=False)

    def _first_message(self, history: HostHistory, message: Message) -> list[Part]:
        """Returns a conversation up to the end of the user's first message."""
        dialogue, system, view = self._dialogue, history.system, message[0]
        if not _is_rendered_whole(history):
            head = self._markup.opening(*dialogue.with_images(system.text, system.image_tokens))
        elif isinstance(view, View) and not view.is_from_tools:
            limit, own = history.max_observation_tokens, view.messages or [("user", view.text)]
            shortened = [(role, dialogue.shortened(text, limit)) for role, text in own]
            return list(self._rendered(history, shortened, view.image_tokens))
        else:
            head = list(self._rendered(history, [("user", "")], ()))
        return [*head, *self._parts(history, message)]

    def _after_reply(self, history: HostHistory, message: Message) -> list[Part]:
        """Returns a message, from the stop token of the reply before it."""
        view, dialogue = message[0], self._dialogue
        if not (isinstance(view, View) and view.is_from_tools and view.messages):
            return [*self._markup.assistant_to_user, *self._parts(history, message)]
        parts, counts = list[Part](), list(view.image_tokens)
        for _, text in view.messages:
            own, counts = counts[: text.count(IMAGE)], counts[text.count(IMAGE) :]
            parts += self._tools.between if parts else self._tools.before
            parts += self._result(dialogue.shortened(text, history.max_observation_tokens), own)
        return [*parts, *self._tools.after]

    def _result(self, text: str, counts: Sequence[int]) -> list[Part]:
        """Returns a tool's result, in which nothing can pass for the template's own tags."""
        parts = list[Part]()
        for part in self._dialogue.with_images(text, counts):
            first, *rest = (
                self._dialogue.vocabulary.spelt_out(part) if isinstance(part, str) else [part]
            )
            parts.append(first)
            for piece in rest:
                parts += [[], piece]  # Texts on either side of ids are tokenised apart.
        return parts

    def _parts(self, history: HostHistory, message: Message) -> list[Part]:
        parts, dialogue = list[Part](), self._dialogue
        for item in message:
            if isinstance(item, View):
                text = dialogue.shortened(item.text, history.max_observation_tokens)
                show = self._result if item.is_from_tools else dialogue.with_images
                parts += show(text, item.image_tokens)
            elif isinstance(item, Exchange):
                parts.append([id_ for id_ in item.said if id_ != dialogue.vocabulary.stop_id])
            else:
                parts.append(item)
        return parts

    def _rendered(
        self, history: HostHistory, messages: Sequence[tuple[str, str]], counts: Sequence[int]
    ) -> chat.PromptParts:
        """Applies the chat template to an episode's system prompt and tools, and these messages."""
        dialogue, system, schemas = self._dialogue, history.system.text, history.task.tool_schemas
        options: dict[str, Any] = {"enable_thinking": dialogue.channel is not None}
        if schemas and not self._tools.lists_tools:
            system = system_text(history)
        elif schemas:
            if found := re.search(dialogue.vocabulary.control_pattern, schemas):
                raise InputError(f"a tool's description holds {found[0]}, which is a control token")
            options["tools"] = json.loads(schemas)
        texts = [*[("system", system)] * bool(system), *messages]
        whole = [{"role": role, "content": _content(text)} for role, text in texts]
        parts = chat.render_opening(dialogue.model, dialogue.vocabulary, whole, **options)
        counts = [*history.system.image_tokens, *counts]
        return chat.expand_images(dialogue.model, dialogue.vocabulary, parts, counts)

    @cached_property
    def _tools(self) -> ToolMarkup:
        return tool_markup(self._dialogue.model, self._dialogue.vocabulary, self._markup)


def system_text(history: HostHistory) -> str:
    """Returns an episode's system prompt, with any tools offered in words."""
    schemas = history.task.tool_schemas
    return "\n\n".join(filter(None, [history.system.text, schemas and tools_in_words(schemas)]))


def _is_rendered_whole(history: HostHistory) -> bool:
    """Tells whether a conversation opens in a way that the usual markup cannot put together."""
    return bool(history.task.tools) or history.system.messages is not None


def _content(text: str) -> list[dict[str, str]]:
    """Returns a text as a message's parts. Some templates look at whether a picture comes first."""
    pieces = filter(None, re.split(f"({IMAGE})", text))
    return [{"type": "image"} if p == IMAGE else {"type": "text", "text": p} for p in pieces]


def tokens_in_row(history: HostHistory) -> int:
    """Counts the tokens of an episode's latest conversation, the system prompt included."""
    total = 0
    for turn in reversed(history.turns):
        total += len(turn.exchange.prompt.ids) + int(turn.exchange.reply.length)
        if turn.exchange.prompt.opens_row:
            break
    return total


def _frames(*messages: Message) -> tuple[int, ...]:
    views = (item for message in messages for item in message if isinstance(item, View))
    return tuple(place for view in views for place in view.frames)
