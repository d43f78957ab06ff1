"""Refuses a reply format that needs a token which the model keeps for its chat template."""

from transformers import PreTrainedTokenizerFast

from vagen_jax.errors import InputError
from vagen_jax.rollout.formats import FORMATS, THINK_CLOSE, THINK_OPEN, ReplyFormat, format_named

THINK_TAGS = frozenset((THINK_OPEN, THINK_CLOSE))


def reserved_tags(tokenizer: PreTrainedTokenizerFast) -> set[str]:
    """Returns the tokens that belong to the chat template, and so to no reply format."""
    # A model that has the think tags as single tokens was trained to use them for its own
    # reasoning or not at all, even where its template does not mention them.
    return {
        token.content
        for token in tokenizer.added_tokens_decoder.values()
        if token.special or token.content in THINK_TAGS or token.content in tokenizer.chat_template
    }


def tags_to_write(reply_format: ReplyFormat, thinking: bool) -> list[str]:
    """Returns a reply's tags, less those that a thinking channel stands for."""
    segments = (reply_format.after_thought() if thinking else reply_format).segments()
    return [tag for segment in segments for tag in segment.tags]


def check_format_is_writable(name: str, tokenizer: PreTrainedTokenizerFast, thinking: bool) -> None:
    """Raises `InputError`, with formats that would work, if this one needs a reserved token."""
    reserved = reserved_tags(tokenizer)

    def clashes(reply_format: ReplyFormat, thinking: bool) -> list[str]:
        return [tag for tag in tags_to_write(reply_format, thinking) if tag in reserved]

    if needed := clashes(format_named(name), thinking):
        working = [other for other, each in FORMATS.items() if not clashes(each, thinking)]
        advice = "; or set rollout.thinking=true" * (not clashes(format_named(name), True))
        raise InputError(
            f"env.prompt_format={name} needs the model to write {' and '.join(needed)}, which its "
            f"tokenizer reserves for the chat template; formats that work: "
            f"{', '.join(working) or 'none'}{advice}"
        )
