"""What a policy has read before each thing that it writes, by the chat template and plain lists."""

from typing import NamedTuple

import numpy as np

from vagen_jax.rollout.text.prompts import game_rules

SPLICE = "\0"


class Said(NamedTuple):
    turn: int
    is_summary: bool
    context: list[int]
    frames: list[np.ndarray]
    ids: list[int]


def rendered(collector, system, messages):
    """A message is a list of texts, frames and lists of ids. Returns ids, and the frames."""
    tokenizer, parts = (
        collector.model.spec.tokenizer,
        [part for message in messages for part in message],
    )

    def content(part):
        if isinstance(part, np.ndarray):
            return {"type": "image"}
        return {"type": "text", "text": part if isinstance(part, str) else SPLICE}

    chat = [{"role": "system", "content": system}] + [
        {"role": ("user", "assistant")[index % 2], "content": list(map(content, message))}
        for index, message in enumerate(messages)
    ]
    text = tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
    first, *rest = text.replace("<|image_pad|>", "<|image_pad|>" * 36).split(SPLICE)
    ids = tokenizer.encode(first)
    for spliced, piece in zip((p for p in parts if isinstance(p, list)), rest, strict=True):
        ids += [id_ for id_ in spliced if id_ != tokenizer.eos_token_id] + tokenizer.encode(piece)
    return ids, [part for part in parts if isinstance(part, np.ndarray)]


def view(collector, trajectory, episode, turn):
    env, state = collector.dialogue.env, trajectory.state_at(episode, turn)
    return (
        np.asarray(env.draw(state))
        if env.config.render_mode == "vision"
        else env.render_text(state)
    )


def sayings(collector, trajectory, episode):
    harness, system = collector.config.harness, collector.dialogue.system_prompt
    said, messages, used, last_turn = [], [], 0, 0
    for turn in range(trajectory.played[episode].sum()):
        idled = turn > 0 and trajectory.actions[episode, turn - 1, 0] < 0
        shown = [
            f"Turn {turn + 1}{' again' * bool(idled)}:\n",
            view(collector, trajectory, episode, turn),
        ]
        reply, summarised = trajectory.reply_ids(episode, turn), None
        if harness.name == "compact" and used + last_turn >= harness.compact_budget:
            summary = trajectory.summary.ids[
                episode, turn, : trajectory.summary.length[episode, turn]
            ]
            asked = rendered(collector, system, [*messages, ["Sum up the game so far."]])
            said.append(Said(turn, True, *asked, summary.tolist()))
            summarised = ["Summary:\n", summary.tolist(), "\n" + shown[0], shown[1]]
        last_turn = len(rendered(collector, system, [*messages, shown])[0]) + len(reply)
        last_turn -= used or len(collector.dialogue.prefix)
        if harness.name == "no_concat":
            messages = messages[max(len(messages) - 2 * harness.window, 0) :]
        messages = [summarised] if summarised else [*messages, shown]
        said.append(Said(turn, False, *rendered(collector, system, messages), reply))
        messages, used = [*messages, [reply]], len(said[-1].context) + len(reply)
    return said


def transitions(collector, trajectory, episode, turn):
    """EnvRL's two examples: for each, its question's ids and frames, and its answer's ids."""
    env, tokenizer = collector.dialogue.env, collector.model.spec.tokenizer

    def board(turn):
        return ["Board:\n", view(collector, trajectory, episode, turn), "\n"]

    def moves(turn):
        names = [env.action_names[a] for a in trajectory.actions[episode, turn] if a >= 0]
        return " " + (", ".join(names) or "none")

    past = []
    for earlier in range(max(turn - collector.config.envrl.history, 0), turn):
        past += [*board(earlier), f"Moves:{moves(earlier)}\n"]
    after = env.render_text(trajectory.state_at(episode, turn + 1))
    for question, last, answer in (
        (
            "Draw the next board.\n",
            [f"Moves:{moves(turn)}\n"],
            f"<observation>\n{after}\n</observation>",
        ),
        ("Name the last moves.\n", board(turn + 1), f"<action>{moves(turn)}</action>"),
    ):
        ids, frames = rendered(collector, game_rules(env), [[question, *past, *board(turn), *last]])
        yield ids, frames, [*tokenizer.encode(answer), tokenizer.eos_token_id]
