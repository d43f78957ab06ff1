"""The words that a policy reads. Each game adds its goal and its symbols."""

from typing import Literal

from jaxtyping import ArrayLike, Bool, Int

from vagen_jax.envs_jax.game import Game
from vagen_jax.envs_jax.template import Choice, Filled, Integer
from vagen_jax.errors import InputError
from vagen_jax.rollout.formats import (
    DESCRIPTIONS,
    META,
    META_TAG_USES,
    Notation,
    ReplyFormat,
    format_named,
)
from vagen_jax.rollout.text.full_prompt import Describe, format_reminder, full_prompt

PromptLength = Literal["short", "full"]

SECTION_HINTS = {
    "observation": "now",
    "think": "plan",
    "reasoning": "plan",
    META.tag: "plan",
    "answer": "moves",
    "action": "moves",
    "prediction": "after",
}
_BEFORE_THE_FORMAT = "Reply as:\n"
SUMMARY_REQUEST = "Sum up the game so far."
SUMMARY_HEADING = "Summary:\n"


def game_rules(env: Game) -> str:
    """Returns a game's goal, and its symbols if it has any."""
    return f"{env.wording.goal}\n{_symbols(env)}" if env.legend else env.wording.goal


def system_prompt(env: Game, length: PromptLength, describe: Describe | None = None) -> str:
    """Returns a game's system prompt. The full one needs `describe`, to write its example."""
    if length == "short":
        return _short_prompt(env)
    if describe is None:
        raise InputError("the full prompt needs a way to describe states; set rollout.prompt=short")
    return full_prompt(env, describe)


def length_of(system_prompt: str) -> PromptLength:
    """Tells which of a game's two system prompts a text is."""
    return "short" if f"\n{_BEFORE_THE_FORMAT}" in system_prompt else "full"


def asks_for(reply_format: ReplyFormat, system_prompt: str) -> bool:
    """Returns whether a text is a short system prompt for this reply format."""
    return system_prompt.endswith(_BEFORE_THE_FORMAT + reply_format.write(SECTION_HINTS))


def after_observation(env: Game, length: PromptLength) -> str:
    """Returns the text that follows the board or the frame in each user message."""
    return "" if length == "short" else f"\n{format_reminder(env)}"


def _short_prompt(env: Game) -> str:
    """Writes the short system prompt. Nano's tokenizer is trained on these very words."""
    config, reply_format = env.config, format_named(env.config.prompt_format)
    lines = [env.wording.goal]
    if env.legend and (config.render_mode == "text" or reply_format.notation is Notation.SYMBOLIC):
        lines.append(_symbols(env))
    limit = f'Give 1 to {config.max_actions_per_step}, split by "{config.action_sep}".'
    lines.append(f"Moves: {', '.join(env.wording.moves)}. {env.wording.move_limit or limit}")
    if any(map(reply_format.has, DESCRIPTIONS)):
        lines.append(_how_to_describe(env, reply_format.notation))
    if reply_format.has(META.tag):
        lines.append(META_TAG_USES)
    lines.append(f"{_BEFORE_THE_FORMAT}{reply_format.write(SECTION_HINTS)}")
    return "\n".join(lines)


def legend_in_words(env: Game) -> str:
    return ", ".join(f"{symbol} {meaning}" for symbol, meaning in env.legend.items())


def _symbols(env: Game) -> str:
    return f"Symbols: {legend_in_words(env)}."


def _how_to_describe(env: Game, notation: Notation) -> str:
    return {
        Notation.NATURAL: env.wording.describe_in_words,
        Notation.SYMBOLIC: "Draw the board in those symbols, one row to a line.",
        Notation.STRUCTURED: env.wording.describe_as_record,
    }[notation]


def observation(
    caption: Filled, max_turns: int, turn: Int[ArrayLike, ""], idled: Bool[ArrayLike, ""]
) -> Filled:
    """Puts a turn's heading before a caption. `idled` says that the last reply ran no move."""
    heading = "Turn", Integer(max_turns), Choice((":\n", " again:\n"))
    return Filled((*heading, *caption.template), [turn + 1, idled, *caption.values])
