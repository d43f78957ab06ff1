"""The words that a policy reads. Each game adds its goal and its symbols."""

from vagen_jax.envs_jax.grid import GridEnv
from vagen_jax.envs_jax.template import Choice, Grid, Integer, Template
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


def game_rules(env: GridEnv) -> str:
    return f"{env.goal_text}\n{_symbols(env)}"


def system_prompt(env: GridEnv, reply_format: ReplyFormat) -> str:
    config = env.config
    lines = [env.goal_text]
    if config.render_mode == "text" or reply_format.notation is Notation.SYMBOLIC:
        lines.append(_symbols(env))
    lines.append(
        f"Moves: {', '.join(env.action_names)}. "
        f'Give 1 to {config.max_actions_per_step}, split by "{config.action_sep}".'
    )
    if any(map(reply_format.has, DESCRIPTIONS)):
        lines.append(_how_to_describe(env, reply_format.notation))
    if reply_format.has(META.tag):
        lines.append(META_TAG_USES)
    lines.append(f"Reply as:\n{reply_format.write(SECTION_HINTS)}")
    return "\n".join(lines)


def _symbols(env: GridEnv) -> str:
    return f"Symbols: {', '.join(f'{symbol} {meaning}' for symbol, meaning in env.legend.items())}."


def _how_to_describe(env: GridEnv, notation: Notation) -> str:
    first, second = env.object_weights
    if notation is Notation.SYMBOLIC:
        return "Draw the board in those symbols, one row to a line."
    if notation is Notation.STRUCTURED:
        return (
            "Give each cell as [row, column] from [0, 0] at the top left, as in "
            f'{{"player": [2, 1], "{first}": [[1, 0]], "{second}": [[2, 2]]}}.'
        )
    return f'Place each object from you, as in "{first} above left, {second} same row right".'


def observation_template(env: GridEnv, max_turns: int) -> Template:
    """Its slots: the turn's number, whether the last reply ran no move, and any text board."""
    heading: Template = ["Turn", Integer(max_turns), Choice((":\n", " again:\n"))]
    if env.config.render_mode == "vision":
        return heading
    return [*heading, Grid(env.shape, tuple(env.legend))]
