"""The host driver's agents that need no model: an environment's own expert, and chance."""

from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import UInt32

from vagen_jax.errors import InputError
from vagen_jax.rollout.host.dialogue import HostDialogue
from vagen_jax.rollout.host.driver import Generate
from vagen_jax.rollout.host.history import HostHistory, Prompt
from vagen_jax.rollout.host.protocol import Environments, Failure
from vagen_jax.rollout.record.history import listed_actions
from vagen_jax.rollout.replies.reading import split_reply
from vagen_jax.rollout.replies.writing import bare_reply, encode_reply, encode_summary
from vagen_jax.rollout.trajectory import Reply


def expert(
    dialogue: HostDialogue, environments: Environments, histories: Sequence[HostHistory]
) -> Generate:
    """Makes an agent that asks each environment's `expert_reply`."""

    def generate(
        prompts: Mapping[int, Prompt], turn: int, is_summary: bool
    ) -> Mapping[int, Reply | Failure]:
        if is_summary:
            return {index: _summary(dialogue, histories[index]) for index in prompts}
        return {
            index: text if isinstance(text, Failure) else demonstrated(dialogue, text)
            for index, text in environments.ask_expert(prompts).items()
        }

    return generate


def random_agent(
    dialogue: HostDialogue,
    environments: Environments,
    seeds: UInt32[np.ndarray, "episode 2"],
    histories: Sequence[HostHistory],
) -> Generate:
    """Makes an agent that picks among the `admissible_actions` that were last reported."""
    ask = expert(dialogue, environments, histories)
    reply_format = dialogue.format if dialogue.format_name else None

    def guess(index: int, turn: int) -> Reply:
        listed = (view.info.get("admissible_actions") for view in reversed(histories[index].views))
        choices = next(filter(None, listed), None) or (dialogue.actions and dialogue.actions.names)
        if not isinstance(choices, list | tuple):
            raise InputError(
                f"{histories[index].task.source} lists no actions to pick from; have its info "
                "hold admissible_actions, or set env.prompt_format and env.answers"
            )
        action = str(choices[np.random.default_rng([*seeds[index], turn]).integers(len(choices))])
        return demonstrated(dialogue, bare_reply(reply_format, action))

    def generate(
        prompts: Mapping[int, Prompt], turn: int, is_summary: bool
    ) -> Mapping[int, Reply | Failure]:
        asked = {
            index: prompt
            for index, prompt in prompts.items()
            if is_summary or histories[index].views[0].info.get("expert") == "random"
        }
        guessed = {index: guess(index, turn) for index in prompts.keys() - asked.keys()}
        return {**guessed, **ask(asked, turn, is_summary)}

    return generate


def demonstrated(dialogue: HostDialogue, text: str) -> Reply:
    """Encodes a reply that a script wrote."""
    ids = encode_reply(dialogue, split_reply(dialogue.format, dialogue.actions, text))
    return as_reply(ids, dialogue.config.max_reply_tokens)


def _summary(dialogue: HostDialogue, history: HostHistory) -> Reply:
    """Returns the environment's `expert_summary`, or else lists the actions so far."""
    # The latest comes first, since the budget cuts the end.
    actions = "; ".join(listed_actions(turn.actions) for turn in reversed(history.turns))
    text = history.views[-1].words("expert_summary") or actions
    return as_reply(encode_summary(dialogue, text), dialogue.summary_tokens)


def as_reply(ids: list[int], width: int) -> Reply:
    """Pads ids that no model of ours sampled into a reply in host memory."""
    blank, padded = np.zeros(width, np.float32), np.zeros(width, np.int32)
    padded[: len(ids)] = ids
    return Reply._make([padded, np.int32(len(ids)), blank, blank, blank > 0, 0 * padded])
