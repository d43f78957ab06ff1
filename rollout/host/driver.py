"""The host driver: the policy replies for a batch at once, and then its environments all step."""

import time
from collections.abc import Callable, Mapping, Sequence

from vagen_jax.rollout import rules
from vagen_jax.rollout.harness import tokens_needed
from vagen_jax.rollout.host.contexts import tokens_in_row
from vagen_jax.rollout.host.dialogue import HostDialogue
from vagen_jax.rollout.host.history import UNEXPECTED_IMAGE, Exchange, HostHistory, HostTurn, Prompt
from vagen_jax.rollout.host.protocol import IMAGE, Environments, Failure, Observation, Outcome, Task
from vagen_jax.rollout.record.history import View
from vagen_jax.rollout.trajectory import Reply, Stop

Generate = Callable[[Mapping[int, Prompt], int, bool], Mapping[int, Reply | Failure]]
"""Replies to some episodes' prompts, given the turn and whether summaries are asked for."""
Agent = Callable[[Sequence[HostHistory]], Generate]
"""Whoever replies. It is called once for each batch, with the episodes that have just begun."""


def play(
    dialogue: HostDialogue, environments: Environments, agent: Agent, tasks: Sequence[Task]
) -> tuple[list[HostHistory], float]:
    """Plays every task to its end. Also returns the seconds spent waiting for environments."""
    began, max_turns = time.perf_counter(), dialogue.config.max_turns
    try:
        openings = environments.reset(tasks)
        waited = time.perf_counter() - began
        histories = [
            HostHistory(task, opening, max_turns, dialogue.image_processor)
            for task, opening in zip(tasks, openings, strict=True)
        ]
        if _running(histories):
            generate = agent(histories)
            for turn in range(max_turns):
                waited += _play_turn(dialogue, environments, generate, histories, turn)
    finally:
        environments.finish()
    return histories, waited


def stop_after(outcome: Outcome, is_last_turn: bool) -> Stop:
    """Reads from a step's outcome why its episode ends, if it does."""
    won = bool(outcome.info.get("success") or outcome.info.get("is_success"))
    terminated = outcome.done and not outcome.info.get("truncated")
    return Stop(int(rules.stop_reason(won, terminated, outcome.done, is_last_turn)))


def _play_turn(
    dialogue: HostDialogue,
    environments: Environments,
    generate: Generate,
    histories: Sequence[HostHistory],
    turn: int,
) -> float:
    """Plays one turn of every running episode, and returns the wait for their environments."""

    def exchange(prompts: Mapping[int, Prompt | None], is_summary: bool) -> dict[int, Exchange]:
        asked = {index: prompt for index, prompt in prompts.items() if prompt is not None}
        exchanges = {}
        for index, reply in (generate(asked, turn, is_summary) if asked else {}).items():
            if isinstance(reply, Failure):
                histories[index].leave_out(reply)
            else:
                exchanges[index] = Exchange(asked[index], reply)
        return exchanges

    requests = {i: dialogue.contexts.summary_request(histories[i]) for i in _running(histories)}
    summaries = exchange(requests, is_summary=True)
    prompts = {i: _prompt(dialogue, histories[i], summaries.get(i)) for i in _running(histories)}
    exchanges = exchange(prompts, is_summary=False)
    stop_id, began = dialogue.vocabulary.stop_id, time.perf_counter()
    outcomes = environments.step(
        {index: dialogue.for_environment(each.said) for index, each in exchanges.items()},
        cut_off={i for i, each in exchanges.items() if rules.is_cut_off(each.reply, stop_id)},
    )
    waited = time.perf_counter() - began
    for index, outcome in outcomes.items():
        _advance(dialogue, histories[index], summaries.get(index), exchanges[index], outcome)
    return waited


def _prompt(
    dialogue: HostDialogue, history: HostHistory, summary: Exchange | None
) -> Prompt | None:
    """Returns an episode's next prompt, or ends the episode if the turn would not fit."""
    prompt = dialogue.contexts.prompt(history, summary)
    used = 0 if prompt.opens_row else tokens_in_row(history)
    needed = tokens_needed(dialogue.config, used, len(prompt.ids))
    if needed <= dialogue.context_tokens:
        return prompt
    if history.turns:
        history.stop = Stop.CONTEXT_LIMIT
    else:  # The policy had no say, so this is no loss.
        allowed = f"rollout.max_context_tokens allows {dialogue.context_tokens}"
        name = history.views[0].words("task_name")
        turn = f"the first turn of {name}" if name else "its first turn"
        history.leave_out(Failure(f"{turn} needs {needed} tokens, and {allowed}"))
    return None


def _advance(
    dialogue: HostDialogue,
    history: HostHistory,
    summary: Exchange | None,
    exchange: Exchange,
    outcome: Outcome | Failure,
) -> None:
    """Adds a turn and its outcome to an episode."""
    is_last_turn = len(history.turns) + 1 >= history.max_turns
    if isinstance(outcome, Outcome) and outcome.observation.images and not dialogue.image_processor:
        # The limit is ours, and no reply follows the last observation.
        unshown = Observation(outcome.observation.text.replace(IMAGE, ""))
        is_over = stop_after(outcome, is_last_turn) is not Stop.RUNNING
        outcome = outcome._replace(observation=unshown) if is_over else UNEXPECTED_IMAGE
    if isinstance(outcome, Outcome):
        view = history.view_of(outcome.observation, outcome.info)
        history.stop, reward = stop_after(outcome, is_last_turn), outcome.reward
    elif outcome.is_outage:
        history.leave_out(outcome)
        return
    else:  # The reply may have been the cause, so the episode is lost.
        view, history.stop, reward = View("", (), {}), Stop.BROKEN, 0.0
        history.failure, history.traceback = outcome.cause, outcome.traceback
    history.views.append(view)
    history.turns.append(_read_turn(dialogue, history, summary, exchange, reward))


def _read_turn(
    dialogue: HostDialogue,
    history: HostHistory,
    summary: Exchange | None,
    exchange: Exchange,
    reward: float,
) -> HostTurn:
    """Says what the latest turn came to. The environment's word counts before our own reading."""
    (before, after), reading = history.views[-2:], dialogue.read(exchange.said)
    cut_off = bool(rules.is_cut_off(exchange.reply, dialogue.vocabulary.stop_id))
    well_formed = bool(after.info.get("format_correct", reading is not None))
    valid = rules.is_valid_reply(well_formed, cut_off)
    actions = after.info.get("actions")
    if not isinstance(actions, list):
        actions = [(reading and reading.action) or dialogue.for_environment(exchange.said).strip()]
    worked = after.metrics("turn_metrics").get("action_is_effective")
    if worked is None:
        has_changed = history.fingerprint(before) != history.fingerprint(after)
        worked = has_changed and history.stop is not Stop.BROKEN
    effective = int(after.info.get("effective_action_count", bool(worked) * max(len(actions), 1)))
    reading, names = reading if valid else None, list(map(str, actions))
    return HostTurn(summary, exchange, reward, cut_off, valid, reading, names, effective)


def _running(histories: Sequence[HostHistory]) -> list[int]:
    return [index for index, history in enumerate(histories) if history.stop is Stop.RUNNING]
