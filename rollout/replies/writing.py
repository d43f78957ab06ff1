"""Replies that a script writes, as text and as tokens."""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from vagen_jax.envs_jax.game import Game
from vagen_jax.errors import InputError
from vagen_jax.rollout.dialogue import Dialogue
from vagen_jax.rollout.formats import FORMATS, META, META_TAGS, ReplyFormat, format_named
from vagen_jax.rollout.replies.reading import split_reply
from vagen_jax.rollout.rules import action_grammar
from vagen_jax.rollout.text.prompts import SECTION_HINTS


def longest_actions(env: Game) -> list[list[str]]:
    """Returns, for each action, a full turn of it with its longest arguments."""
    actions = np.arange(env.num_actions)
    if env.argument_counts:
        space = env.action_space()
        ends = zip(space.low[1:], space.high[1:], strict=True)
        longest = [max(both, key=lambda number: len(str(number))) for both in ends]
        actions = np.array([[choice, *longest] for choice in actions])
    return [[name] * env.config.max_actions_per_step for name in env.write_actions(actions)]


def longest_replies(env: Game, description: str) -> list[tuple[str, ...]]:
    """Returns replies that no scripted one outgrows, given the longest `description`."""
    return [
        write_reply(env, description, actions, description, tag)
        for actions in longest_actions(env)
        for tag in range(len(META_TAGS))
    ]


@lru_cache(maxsize=2**16)
def encode_reply(dialogue: Dialogue, pieces: tuple[str, ...]) -> list[int]:
    """Encodes a reply as the tokenizer would, or piece by piece if the grammar wants it so."""
    vocabulary, indent, ids = dialogue.vocabulary, dialogue.reply_indent, list[int]()
    if (channel := dialogue.channel) is not None:
        ids, rest = channel.encode_thought("".join(pieces))
        indent, pieces = channel.gap, split_reply(dialogue.format, dialogue.actions, rest)
    texts = [indent + pieces[0], *pieces[1:]]
    if (grammar := dialogue.distribution.grammar) is None or grammar.allows_merges:
        texts = ["".join(texts)]
    ids += [*(id_ for text in texts for id_ in vocabulary.encode(text)), vocabulary.stop_id]
    if len(ids) > dialogue.config.max_reply_tokens:
        named = f"'{dialogue.format_name}' " * (dialogue.format_name is not None)
        raise InputError(
            f"rollout.max_reply_tokens={dialogue.config.max_reply_tokens} is too small: a "
            f"demonstrated {named}reply can take {len(ids)} tokens"
        )
    return ids


def encode_summary(dialogue: Dialogue, text: str) -> list[int]:
    """Encodes a summary, cut to its budget."""
    ids = dialogue.vocabulary.encode(dialogue.reply_indent + text)
    return [*ids[: dialogue.summary_tokens - 1], dialogue.vocabulary.stop_id]


def write_reply(
    env: Game,
    before: str,
    actions: Iterable[str],
    after: str,
    tag: int,
    thought: str | None = None,
) -> tuple[str, ...]:
    """Writes a reply in a game's format, in the pieces that the grammar tokenises apart."""
    reply_format = format_named(env.config.prompt_format)
    answer = action_grammar(env).pieces(env.config.action_sep.join(actions))
    bodies = {section: [hint] for section, hint in SECTION_HINTS.items()}
    bodies |= {"observation": [before], "answer": answer, "action": answer, "prediction": [after]}
    if thought or not reply_format.has("observation"):  # The reply still says where things are.
        bodies[META.tag] = [thought or before]
    return tuple(reply_format.pieces(bodies, tag))


def bare_reply(reply_format: ReplyFormat | None, moves: str) -> str:
    """Writes a reply with filler in all but its answer. Without a format, it has only that."""
    bodies = SECTION_HINTS | {"answer": moves, "action": moves}
    return (reply_format or FORMATS["no_think"]).write(bodies)
