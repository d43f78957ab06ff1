"""An environment's own expert as the host driver's speaker."""

from collections.abc import Mapping, Sequence

import numpy as np

from vagen_jax.rollout.host.dialogue import HostDialogue
from vagen_jax.rollout.host.driver import Speak
from vagen_jax.rollout.host.episode import Episode, Prompt
from vagen_jax.rollout.host.protocol import Environments, Failure
from vagen_jax.rollout.host.turns import action_of
from vagen_jax.rollout.reading import split_reply
from vagen_jax.rollout.scripted import encode_reply, encode_summary
from vagen_jax.rollout.trajectory import Reply


def expert(
    dialogue: HostDialogue, environments: Environments, episodes: Sequence[Episode]
) -> Speak:
    def speak(
        prompts: Mapping[int, Prompt], turn: int, is_summary: bool
    ) -> Mapping[int, Reply | Failure]:
        if is_summary:
            return {index: _summary(dialogue, episodes[index]) for index in prompts}
        return {
            index: text if isinstance(text, Failure) else demonstrated(dialogue, text)
            for index, text in environments.ask_expert(prompts).items()
        }

    return speak


def demonstrated(dialogue: HostDialogue, text: str) -> Reply:
    ids = encode_reply(dialogue, split_reply(dialogue.format, dialogue.actions, text))
    return _padded(ids, dialogue.config.max_reply_tokens)


def _summary(dialogue: HostDialogue, episode: Episode) -> Reply:
    """Its actions so far, the latest first, since the budget cuts the end."""
    actions = (action_of(dialogue, episode, turn) for turn in reversed(range(len(episode.turns))))
    return _padded(encode_summary(dialogue, "; ".join(actions)), dialogue.summary_tokens)


def _padded(ids: list[int], width: int) -> Reply:
    blank, padded = np.zeros(width, np.float32), np.zeros(width, np.int32)
    padded[: len(ids)] = ids
    return Reply._make([padded, np.int32(len(ids)), blank, blank, blank > 0, 0 * padded])
