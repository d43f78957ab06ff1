"""The harnesses under the host driver: what an episode reads before each reply, as tokens."""

import os
from collections.abc import Sequence

from vagen_jax.rollout.dialogue import Dialogue
from vagen_jax.rollout.host.episode import Episode, Exchange, Prompt, View
from vagen_jax.rollout.host.protocol import IMAGE
from vagen_jax.rollout.settings import HarnessConfig
from vagen_jax.rollout.text import chat, prompts

_PREFIX_STEP = 16  # Each length of prefix is compiled, so chance likenesses should not count.


class Contexts:
    def __init__(self, dialogue: Dialogue, harness: HarnessConfig) -> None:
        self._dialogue, self._harness, self._segments = dialogue, harness, dialogue.segments
        self._to_user, self._spaces = chat.split_trailing_spaces(self._segments.system_to_user)
        self.heading = self.encode(self._spaces, prompts.SUMMARY_HEADING)

    def head(self, episode: Episode) -> list[int]:
        """The system prompt, up to where the first user message begins."""
        system = self.passage(episode.system)
        return self.encode(*self._segments.before_system, *system, *self._to_user)

    def shared_prefix(self, episodes: Sequence[Episode]) -> list[int]:
        """Text tokens with which every row of these episodes begins, and at least one."""
        heads = [self.head(episode) for episode in episodes if episode.views]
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

    def prompt(self, episode: Episode, summary: Exchange | None) -> Prompt:
        turn = len(episode.turns)
        view, system = episode.views[turn], episode.system.frames
        if summary is not None:
            text = [id_ for id_ in summary.said if id_ != self._dialogue.vocabulary.stop_id]
            ids = [*self.head(episode), *self.heading, *text, *self._asking(episode, turn, "\n")]
            return Prompt(ids, system + view.frames, opens_row=True)
        if turn and self._harness.name != "no_concat":
            return Prompt(self._following(episode, turn), view.frames)
        first = max(turn - self._harness.window, 0)
        ids, frames = self._opening(episode, first), system + episode.views[first].frames
        for later in range(first + 1, turn + 1):
            ids += episode.turns[later - 1].exchange.said + self._following(episode, later)
            frames += episode.views[later].frames
        return Prompt(ids, frames, opens_row=True)

    def request(self, episode: Episode) -> Prompt | None:
        """For a summary, if another turn as long as the last would reach the budget."""
        if self._harness.name != "compact" or not episode.turns:
            return None
        if sum(self.tokens_used(episode)) < self._harness.compact_budget:
            return None
        asking = prompts.SUMMARY_REQUEST, *self._segments.user_to_direct_reply
        return Prompt(self.encode(*self._lead(episode, len(episode.turns)), *asking))

    def tokens_used(self, episode: Episode) -> tuple[int, int]:
        """By the latest conversation, and by its last turn."""
        last = len(episode.turns) - 1
        seen = len(self._following(episode, last)) if last else self.first_turn(episode)
        return tokens_in_row(episode), seen + len(episode.turns[last].exchange.said)

    def first_turn(self, episode: Episode) -> int:
        """The tokens of the first observation."""
        return len(self._opening(episode, 0)) - len(self.head(episode))

    def passage(self, view: View, most_tokens: int | None = None) -> chat.Passage:
        """Text past `most_tokens` is cut, and its images stay."""
        vocabulary, items = self._dialogue.vocabulary, list[str | int]()
        for place, text in enumerate(view.text.split(IMAGE)):
            if most_tokens is not None:
                ids = vocabulary.encode(text)
                text = text if len(ids) <= most_tokens else vocabulary.text_of(ids[:most_tokens])
                most_tokens = max(most_tokens - len(ids), 0)
            items += [*(self._dialogue.frame_passage if place else ()), text]
        return tuple(items)

    def encode(self, *passage: str | int) -> list[int]:
        return chat.encode(self._dialogue.vocabulary, passage)

    def _opening(self, episode: Episode, turn: int) -> list[int]:
        segments, system = self._segments, self.passage(episode.system)
        lead = *segments.before_system, *system, *segments.system_to_user
        return self._asking(episode, turn, *lead)

    def _following(self, episode: Episode, turn: int) -> list[int]:
        return self._asking(episode, turn, *self._lead(episode, turn))

    def _asking(self, episode: Episode, turn: int, *lead: str | int) -> list[int]:
        shown = self.passage(episode.views[turn], episode.task.max_observation_tokens)
        return self.encode(*lead, *shown, *self._segments.user_to_assistant)

    def _lead(self, episode: Episode, turn: int) -> chat.Passage:
        """After a reply that was cut off, the template supplies the stop token."""
        has_stop = episode.turns[turn - 1].exchange.said[-1] == self._dialogue.vocabulary.stop_id
        return self._segments.assistant_to_user[has_stop:]


def tokens_in_row(episode: Episode) -> int:
    """Of its latest, the system prompt included."""
    total = 0
    for turn in reversed(episode.turns):
        total += len(turn.exchange.prompt.ids) + int(turn.exchange.reply.length)
        if turn.exchange.prompt.opens_row:
            break
    return total
