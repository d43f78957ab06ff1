"""Refuses a reply format that needs a token which the model keeps for its chat template."""

from transformers import PreTrainedTokenizerFast

from vagen_jax.errors import InputError
from vagen_jax.rollout.formats import FORMATS, ReplyFormat, format_named

# A model that has these as single tokens was trained to use them for its own reasoning or not at
# all, even where its template does not mention them.
_THINKING_TOKENS = ("<think>", "</think>")


def check_format_is_writable(name: str, tokenizer: PreTrainedTokenizerFast) -> None:
    owned = {
        token.content
        for token in tokenizer.added_tokens_decoder.values()
        if token.special
        or token.content in _THINKING_TOKENS
        or token.content in tokenizer.chat_template
    }

    def clashes(reply_format: ReplyFormat) -> list[str]:
        return [tag for stretch in reply_format.stretches() for tag in stretch.tags if tag in owned]

    if needed := clashes(format_named(name)):
        working = [other for other, each in FORMATS.items() if not clashes(each)]
        raise InputError(
            f"env.prompt_format={name} needs the model to write {' and '.join(needed)}, which its "
            f"tokenizer reserves for the chat template; formats that work: "
            f"{', '.join(working) or 'none'}"
        )
