"""Writes the system prompt for a pretrained model: the rules, the reply format and an example.

A game supplies its own sentences and one played turn. The reply format supplies the rest, so the
example is always in the run's format, notation, separator and move limit.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

from vagen_jax.envs_jax.game import ExampleTurn, Game, State
from vagen_jax.rollout.formats import (
    DESCRIPTIONS,
    META,
    Content,
    Notation,
    ReplyFormat,
    Section,
    format_named,
)

Describe = Callable[[State], str]
"""Describes a state truly, in the notation that the reply format asks for."""

_THINKING = "work out which moves bring you closer to winning."
_PURPOSES = {
    "observation": "describe how things stand now.",
    "think": _THINKING,
    "reasoning": _THINKING,
    "answer": "give your moves, and no other words.",
    "action": "give your moves, and no other words.",
    "prediction": "describe how things will stand after your moves.",
}
_META_PURPOSE = (
    "In just one of these tags, think about your moves: <planning> to make a plan, <explore> to "
    "try something new, <reflection> after a mistake, or <monitor> to check your progress."
)


@lru_cache(maxsize=64)
def full_prompt(env: Game, describe: Describe) -> str:
    """Returns the system prompt of `rollout.prompt=full`."""
    config, guide = env.config, env.guide
    reply_format = format_named(config.prompt_format)
    turn = env.example_turn(min(config.max_actions_per_step, config.max_steps))
    lead = f"Here is an example from another game. {turn.situation}\nA good reply would be:\n"
    paragraphs = [
        guide.rules,
        _what_is_shown(env, reply_format),
        f"{guide.moves}\n{_move_limit(env)}",
        "\n".join(_instructions(env, reply_format)),
        (lead if turn.situation else "Here is an example of a reply's form:\n")
        + _example_reply(env, reply_format, turn, describe),
    ]
    return "\n\n".join(paragraphs)


def format_reminder(env: Game) -> str:
    """Returns the line that ends each user message.

    Without it, a small model captions the picture and ignores the system prompt.
    """
    reply_format = format_named(env.config.prompt_format)
    tags = [_named(part) for part in reply_format.parts if isinstance(part, Section)]
    answer = "answer" if reply_format.has("answer") else "action"
    return (
        f"Reply as in the example, with {_listed(tags, 'and')}. "
        f"In <{answer}>, write only your moves: {_listed(env.wording.moves, 'or')}."
    )


def _named(section: Section) -> str:
    """Returns the words by which the reminder refers to a section."""
    if section is META:
        return "one thinking tag"
    if isinstance(section.body, Content):
        return f"<{section.tag}>"
    return f"<{section.tag}> (which holds {_listed(list(map(_named, section.body)), 'and')})"


def _listed(items: Sequence[str], conjunction: str) -> str:
    """Joins items as a sentence would, as in "up, down or left"."""
    return f" {conjunction} ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def _what_is_shown(env: Game, reply_format: ReplyFormat) -> str:
    legend = "\n".join(f"{symbol} {meaning}" for symbol, meaning in env.legend.items())
    if env.config.render_mode == "text" and legend:
        return f"Each turn you get the board as text, with one symbol for each cell:\n{legend}"
    if reply_format.notation is Notation.SYMBOLIC:
        return f"{env.guide.picture} To write a board down, use these symbols:\n{legend}"
    return env.guide.picture


def _move_limit(env: Game) -> str:
    most, separator = env.config.max_actions_per_step, env.config.action_sep
    if most == 1:
        return "Give exactly one move each turn."
    return f'Give 1 to {most} moves each turn, separated by "{separator}".'


def _instructions(env: Game, reply_format: ReplyFormat) -> Iterator[str]:
    """Yields one line for each part of a reply, in order."""
    yield "Write every reply in this order, and close each tag that you open."
    for part in reply_format.parts:
        if isinstance(part, Content):
            yield "In plain text, you may add any thoughts."
        elif isinstance(part.body, Content):
            yield _purpose(part)
        else:
            yield f"Open <{part.tag}>."
            yield from map(_purpose, part.body)
            yield f"Close it with </{part.tag}>."
    if any(map(reply_format.has, DESCRIPTIONS)):
        advice = {
            Notation.NATURAL: env.guide.describe_in_words,
            Notation.SYMBOLIC: "Draw the whole board in the symbols, one row to a line.",
            Notation.STRUCTURED: env.guide.describe_as_record,
        }
        yield f"How to describe: {advice[reply_format.notation]}"


def _purpose(section: Section) -> str:
    return _META_PURPOSE if section is META else f"In <{section.tag}>, {_PURPOSES[section.name]}"


def _example_reply(
    env: Game, reply_format: ReplyFormat, turn: ExampleTurn, describe: Describe
) -> str:
    moves = env.config.action_sep.join(env.write_actions(turn.actions))
    bodies = dict.fromkeys(("think", "reasoning", META.tag), turn.thought)
    bodies |= {"answer": moves, "action": moves}
    bodies |= {"observation": describe(turn.before), "prediction": describe(turn.after)}
    reply = reply_format.write(bodies)
    if Content.ANY in reply_format.parts:  # The thought then stands, untagged, before the answer.
        return reply.replace("<answer>", f"{turn.thought}<answer>", 1)
    return reply
