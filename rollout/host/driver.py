"""The host driver: the policy replies for a batch at once, and then its environments all step."""

import time
from collections.abc import Callable, Mapping, Sequence

from vagen_jax.rollout.host.contexts import tokens_in_row
from vagen_jax.rollout.host.dialogue import HostDialogue
from vagen_jax.rollout.host.episode import Episode, Exchange, Prompt, Turn
from vagen_jax.rollout.host.protocol import (
    IMAGE,
    Environments,
    Failure,
    Observation,
    Opening,
    Outcome,
    Task,
)
from vagen_jax.rollout.trajectory import Reply, Stop

Speak = Callable[[Mapping[int, Prompt], int, bool], Mapping[int, Reply | Failure]]
"""Replies to some episodes' prompts, given the turn and whether summaries are asked for."""
Speaker = Callable[[Sequence[Episode]], Speak]

_UNEXPECTED_IMAGE = Failure(
    "it showed an image, and its first observation had none; set host.image_size", is_outage=True
)


def play(
    dialogue: HostDialogue, environments: Environments, speaker: Speaker, tasks: Sequence[Task]
) -> tuple[list[Episode], float]:
    """Every task to its end, and the seconds spent waiting for environments."""
    began = time.perf_counter()
    try:
        openings = environments.reset(tasks)
        waited = time.perf_counter() - began
        episodes = [
            begin(*pair, dialogue.frame_shape) for pair in zip(tasks, openings, strict=True)
        ]
        if _running(episodes):
            speak = speaker(episodes)
            for turn in range(dialogue.config.max_turns):
                waited += _play_turn(dialogue, environments, speak, episodes, turn)
    finally:
        environments.finish()
    return episodes, waited


def begin(task: Task, opening: Opening | Failure, frame_shape: tuple[int, int] | None) -> Episode:
    episode = Episode(task)
    if isinstance(opening, Failure):
        episode.leave_out(opening)
    elif frame_shape is None and (opening.system.images or opening.observation.images):
        episode.leave_out(_UNEXPECTED_IMAGE)
    else:
        episode.system = episode.view_of(opening.system, {}, frame_shape)
        episode.views.append(episode.view_of(opening.observation, opening.info, frame_shape))
    return episode


def _play_turn(
    dialogue: HostDialogue,
    environments: Environments,
    speak: Speak,
    episodes: Sequence[Episode],
    turn: int,
) -> float:
    def exchange(prompts: Mapping[int, Prompt | None], is_summary: bool) -> dict[int, Exchange]:
        asked = {index: prompt for index, prompt in prompts.items() if prompt is not None}
        exchanges = {}
        for index, reply in (speak(asked, turn, is_summary) if asked else {}).items():
            if isinstance(reply, Failure):
                episodes[index].leave_out(reply)
            else:
                exchanges[index] = Exchange(asked[index], reply)
        return exchanges

    requests = {index: dialogue.contexts.request(episodes[index]) for index in _running(episodes)}
    summaries = exchange(requests, is_summary=True)
    prompts = {i: _prompt(dialogue, episodes[i], summaries.get(i)) for i in _running(episodes)}
    exchanges = exchange(prompts, is_summary=False)
    stop_id, began = dialogue.vocabulary.stop_id, time.perf_counter()
    outcomes = environments.step(
        {index: dialogue.for_environment(each.said) for index, each in exchanges.items()},
        cut_off={index for index, each in exchanges.items() if each.is_cut_off(stop_id)},
    )
    waited = time.perf_counter() - began
    for index, outcome in outcomes.items():
        text = dialogue.vocabulary.text_of(exchanges[index].said)
        played = Turn(summaries.get(index), exchanges[index], text, reward=0.0)
        _advance(dialogue, episodes[index], played, outcome)
    return waited


def _advance(
    dialogue: HostDialogue, episode: Episode, turn: Turn, outcome: Outcome | Failure
) -> None:
    is_last_turn = len(episode.turns) + 1 >= turn_limit(dialogue.config.max_turns, episode)
    if isinstance(outcome, Outcome) and outcome.observation.images and not dialogue.frame_shape:
        # The limit is ours, and no reply follows the last observation.
        unshown = Observation(outcome.observation.text.replace(IMAGE, ""))
        is_over = stop_after(outcome, is_last_turn) is not Stop.RUNNING
        outcome = outcome._replace(observation=unshown) if is_over else _UNEXPECTED_IMAGE
    if isinstance(outcome, Outcome):
        episode.turns.append(turn._replace(reward=outcome.reward))
        view = episode.view_of(outcome.observation, outcome.info, dialogue.frame_shape)
        episode.views.append(view)
        episode.stop = stop_after(outcome, is_last_turn)
    elif outcome.is_outage:
        episode.leave_out(outcome)
    else:
        episode.break_on(turn, outcome)


def turn_limit(max_turns: int, episode: Episode) -> int:
    return min(episode.task.max_turns or max_turns, max_turns)


def _prompt(dialogue: HostDialogue, episode: Episode, summary: Exchange | None) -> Prompt | None:
    """A turn is played whole or not at all, so no limit ever cuts an image or a reward."""
    prompt = dialogue.contexts.prompt(episode, summary)
    before = 0 if prompt.opens_row else tokens_in_row(episode)
    needed = before + len(prompt.ids) + dialogue.config.max_reply_tokens
    if needed <= dialogue.context_tokens:
        return prompt
    if episode.turns:
        episode.stop = Stop.CONTEXT_LIMIT
    else:  # The policy had no say, so this is no loss.
        allowed = f"rollout.max_context_tokens allows {dialogue.context_tokens}"
        episode.leave_out(Failure(f"its first turn needs {needed} tokens, and {allowed}"))
    return None


def stop_after(outcome: Outcome, is_last_turn: bool) -> Stop:
    if outcome.info.get("success") or outcome.info.get("is_success"):
        return Stop.SUCCESS
    if outcome.done:
        return Stop.STEP_LIMIT if outcome.info.get("truncated") else Stop.FAILURE
    return Stop.TURN_LIMIT if is_last_turn else Stop.RUNNING


def _running(episodes: Sequence[Episode]) -> list[int]:
    return [index for index, episode in enumerate(episodes) if episode.stop is Stop.RUNNING]
