"""Assembles each harness's prompts on the host, as messages and as tokens."""

import os
from collections.abc import Sequence

from vagen_jax.rollout.dialogue import Dialogue, Part
from vagen_jax.rollout.harness import earlier_turns_shown, needs_summary
from vagen_jax.rollout.host.history import Exchange, HostHistory, Message, Prompt
from vagen_jax.rollout.record.history import View
from vagen_jax.rollout.settings import HarnessConfig
from vagen_jax.rollout.text import chat, prompts

_PREFIX_STEP = 16  # Each length of prefix is compiled, so chance likenesses should not count.


class Contexts:
    """Says what an episode reads before each reply and each summary."""

    def __init__(self, dialogue: Dialogue, harness: HarnessConfig) -> None:
        self._dialogue, self._harness, self._markup = dialogue, harness, dialogue.markup
        self._to_user, spaces = chat.split_trailing_spaces(self._markup.system_to_user)
        self.heading = dialogue.encode([spaces, prompts.SUMMARY_HEADING])

    def head(self, history: HostHistory) -> list[int]:
        """Returns the system prompt's tokens, up to where the first user message begins."""
        system = self._dialogue.with_images(history.system.text)
        return self._dialogue.encode([*self._markup.before_system, *system, *self._to_user])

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
        markup, dialogue = self._markup, self._dialogue
        parts = dialogue.opening(*dialogue.with_images(history.system.text))
        for place, message in enumerate(messages):
            closing = markup.assistant_to_user if place % 2 else markup.user_to_assistant
            parts += [*self._parts(history, message), *closing]
        frames = _frames([history.system], *messages)
        return Prompt(messages, dialogue.encode(parts), frames, opens_row=True)

    def _following(
        self, history: HostHistory, turn: int, message: Message, direct: bool = False
    ) -> Prompt:
        """Returns a prompt that goes on after the turn before. A `direct` reply has no thought."""
        markup, previous = self._markup, history.turns[turn - 1]
        # After a reply that was cut off, the template supplies the stop token.
        lead = markup.assistant_to_user[not previous.cut_off :]
        closing = markup.user_to_direct_reply if direct else markup.user_to_assistant
        ids = self._dialogue.encode([*lead, *self._parts(history, message), *closing])
        messages = [*previous.exchange.prompt.messages, [previous.exchange], message]
        return Prompt(messages, ids, _frames(message), opens_row=False)

    def _parts(self, history: HostHistory, message: Message) -> list[Part]:
        parts, stop_id = list[Part](), self._dialogue.vocabulary.stop_id
        for item in message:
            if isinstance(item, View):
                parts += self._dialogue.with_images(item.text, history.max_observation_tokens)
            elif isinstance(item, Exchange):
                parts.append([id_ for id_ in item.said if id_ != stop_id])
            else:
                parts.append(item)
        return parts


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
