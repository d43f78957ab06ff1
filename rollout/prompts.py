"""The words that a policy reads. Each game adds its goal and its symbols."""

from jaxtyping import ArrayLike, Bool, Int

from vagen_jax.envs_jax.game import Game
from vagen_jax.envs_jax.template import Choice, Filled, Integer
from vagen_jax.rollout.formats import DESCRIPTIONS, META, META_TAG_USES, Notation, ReplyFormat

SECTION_HINTS = {
    "observation": "now",
    "think": "plan",
    "reasoning": "plan",
    META.tag: "plan",
    "answer": "moves",
    "action": "moves",
    "prediction": "after",
}
SUMMARY_REQUEST = "Sum up the game so far."
SUMMARY_HEADING = "Summary:\n"
NEXT_BOARD_QUESTION = "Draw the next board.\n"
MOVES_QUESTION = "Name the last moves.\n"
# The same two for an environment that has no board.
TRANSITION_ROLE = "You study how an environment responds to an agent."
NEXT_OBSERVATION_QUESTION = "Write what is observed after the last action.\n"
ACTION_QUESTION = "Name the action that led to the last observation.\n"


def game_rules(env: Game) -> str:
    return f"{env.wording.goal}\n{_symbols(env)}" if env.legend else env.wording.goal


def system_prompt(env: Game, reply_format: ReplyFormat) -> str:
    config = env.config
    lines = [env.wording.goal]
    if config.render_mode == "text" or reply_format.notation is Notation.SYMBOLIC:
        lines.append(_symbols(env))
    lines.append(
        f"Moves: {', '.join(env.wording.moves)}. "
        f'Give 1 to {config.max_actions_per_step}, split by "{config.action_sep}".'
    )
    if any(map(reply_format.has, DESCRIPTIONS)):
        lines.append(_how_to_describe(env, reply_format.notation))
    if reply_format.has(META.tag):
        lines.append(META_TAG_USES)
    lines.append(f"Reply as:\n{reply_format.write(SECTION_HINTS)}")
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
    """`turn` counts from 0, and `idled` says that the last reply ran no move."""
    heading = "Turn", Integer(max_turns), Choice((":\n", " again:\n"))
    return Filled((*heading, *caption.template), [turn + 1, idled, *caption.values])
