"""Handles a model's thinking channel: a block that the prompt opens and a single token closes.

Nothing in the block is parsed, so a thought may quote the reply format or try out an answer.
"""

from collections.abc import Sequence

from vagen_jax.errors import InputError
from vagen_jax.rollout.formats import THINK_CLOSE, THINK_OPEN, ReplyFormat
from vagen_jax.rollout.sampling.distribution import Thought
from vagen_jax.rollout.settings import RolloutConfig
from vagen_jax.rollout.text.prompts import SECTION_HINTS
from vagen_jax.rollout.text.vocabulary import Vocabulary

_ELIDED = f"{THINK_OPEN}...{THINK_CLOSE}"


class ThinkingChannel:
    """The `<think>` block with which a reasoning model begins each reply.

    Args:
        vocabulary: the policy's tokens, which must include both think tags.
        gap: the whitespace that the chat template puts after the block.
        asked: the reply format that the environment expects, if it is known.
    """

    def __init__(self, vocabulary: Vocabulary, gap: str, asked: ReplyFormat | None) -> None:
        added = vocabulary.tokenizer.added_tokens_decoder.items()
        ids = {token.content: id_ for id_, token in added if not token.special}
        if not ids.keys() >= {THINK_OPEN, THINK_CLOSE}:
            raise InputError(
                f"this model has no thinking channel, since {THINK_OPEN} and {THINK_CLOSE} are not "
                "tokens that it may write; unset rollout.thinking and "
                "rollout.thinking_token_budget, and take a format with a think section"
            )
        self._vocabulary, self._asked, self.gap = vocabulary, asked, gap
        self._open_id, self.end_id = ids[THINK_OPEN], ids[THINK_CLOSE]

    def rules(self, config: RolloutConfig, shortest_answer: int) -> Thought:
        """Returns which tokens a thought may hold, and when it must close.

        Without a budget, a thought under the grammar closes when only an answer still fits.
        """
        budget, room = config.thinking_token_budget, config.max_reply_tokens - 1 - shortest_answer
        if room < (budget or 0):
            raise InputError(
                f"rollout.max_reply_tokens={config.max_reply_tokens} is too small: it must hold "
                f"a thought of {budget or 0} tokens, the token that closes it and an answer of at "
                f"least {shortest_answer}"
            )
        inside = ~self._vocabulary.banned
        inside[[self._open_id, self._vocabulary.stop_id]] = False
        left_at_close = config.max_reply_tokens - (room if budget is None else budget)
        return Thought(self.end_id, inside, left_at_close)

    def split(self, ids: Sequence[int]) -> tuple[bytes, bytes] | None:
        """Returns a reply's thought with its closing tag, and the rest; None if it never closed."""
        if self.end_id not in ids:
            return None
        end = ids.index(self.end_id) + 1
        return self._vocabulary.bytes_of(ids[:end]), self._vocabulary.bytes_of(ids[end:])

    def for_environment(self, ids: Sequence[int]) -> str:
        """Returns the text that an environment is sent for a reply.

        If its format is known the thought is left out, so that it cannot find an answer there.
        """
        if self._asked is None:
            return THINK_OPEN + self._vocabulary.text_of(ids)
        if (parts := self.split(ids)) is None:
            return ""
        return _ELIDED * self._asked.opens_with_thought + parts[1].decode(errors="replace").lstrip()

    def encode_thought(self, reply: str) -> tuple[list[int], str]:
        """Splits a written reply into its thought's tokens, closed, and the text after them.

        A scripted reply has only filler there, which becomes an empty thought.
        """
        thought, closed, rest = reply.partition(THINK_CLOSE)
        if not closed:
            return [self.end_id], reply
        thought = thought.lstrip().removeprefix(THINK_OPEN).lstrip()
        is_filler = thought == SECTION_HINTS["think"]
        return [*self._vocabulary.encode("" if is_filler else thought), self.end_id], rest.lstrip()
