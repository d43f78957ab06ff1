"""The host driver's speakers that need no model: an environment's own expert, and chance."""

from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import UInt32

from vagen_jax.errors import InputError
from vagen_jax.rollout.host.dialogue import HostDialogue
from vagen_jax.rollout.host.driver import Speak
from vagen_jax.rollout.host.episode import Episode, Prompt
from vagen_jax.rollout.host.protocol import Environments, Failure
from vagen_jax.rollout.host.turns import action_of
from vagen_jax.rollout.replies.reading import split_reply
from vagen_jax.rollout.replies.writing import bare_reply, encode_reply, encode_summary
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


def guesser(
    dialogue: HostDialogue,
    environments: Environments,
    seeds: UInt32[np.ndarray, "episode 2"],
    episodes: Sequence[Episode],
) -> Speak:
    """Picks among the `admissible_actions` that an environment last reported."""
    ask = expert(dialogue, environments, episodes)
    reply_format = dialogue.format if dialogue.format_name else None

    def guess(index: int, turn: int) -> Reply:
        listed = (view.info.get("admissible_actions") for view in reversed(episodes[index].views))
        choices = next(filter(None, listed), None) or (dialogue.actions and dialogue.actions.names)
        if not isinstance(choices, list | tuple):
            raise InputError(
                f"{episodes[index].task.source} lists no actions to pick from; have its info "
                "hold admissible_actions, or set env.prompt_format and env.answers"
            )
        action = str(choices[np.random.default_rng([*seeds[index], turn]).integers(len(choices))])
        return demonstrated(dialogue, bare_reply(reply_format, action))

    def speak(
        prompts: Mapping[int, Prompt], turn: int, is_summary: bool
    ) -> Mapping[int, Reply | Failure]:
        asked = {
            index: prompt
            for index, prompt in prompts.items()
            if is_summary or episodes[index].views[0].info.get("expert") == "random"
        }
        guessed = {index: guess(index, turn) for index in prompts.keys() - asked.keys()}
        return {**guessed, **ask(asked, turn, is_summary)}

    return speak


def demonstrated(dialogue: HostDialogue, text: str) -> Reply:
    ids = encode_reply(dialogue, split_reply(dialogue.format, dialogue.actions, text))
    return as_reply(ids, dialogue.config.max_reply_tokens)


def _summary(dialogue: HostDialogue, episode: Episode) -> Reply:
    """Its actions so far, the latest first, since the budget cuts the end."""
    actions = (action_of(dialogue, episode, turn) for turn in reversed(range(len(episode.turns))))
    return as_reply(encode_summary(dialogue, "; ".join(actions)), dialogue.summary_tokens)


def as_reply(ids: list[int], width: int) -> Reply:
    blank, padded = np.zeros(width, np.float32), np.zeros(width, np.int32)
    padded[: len(ids)] = ids
    return Reply._make([padded, np.int32(len(ids)), blank, blank, blank > 0, 0 * padded])
