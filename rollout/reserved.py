"""Refuses a reply format that needs a token which the model keeps for its chat template."""

from transformers import PreTrainedTokenizerFast

from vagen_jax.errors import InputError
from vagen_jax.rollout.formats import FORMATS, THINK_CLOSE, THINK_OPEN, ReplyFormat, format_named


def check_format_is_writable(name: str, tokenizer: PreTrainedTokenizerFast, thinking: bool) -> None:
    # A model that has the think tags as single tokens was trained to use them for its own
    # reasoning or not at all, even where its template does not mention them.
    owned = {
        token.content
        for token in tokenizer.added_tokens_decoder.values()
        if token.special
        or token.content in (THINK_OPEN, THINK_CLOSE)
        or token.content in tokenizer.chat_template
    }

    def clashes(reply_format: ReplyFormat, thinking: bool) -> list[str]:
        stretches = (reply_format.after_thought() if thinking else reply_format).stretches()
        return [tag for stretch in stretches for tag in stretch.tags if tag in owned]

    if needed := clashes(format_named(name), thinking):
        working = [other for other, each in FORMATS.items() if not clashes(each, thinking)]
        advice = "; or set rollout.thinking=true" * (not clashes(format_named(name), True))
        raise InputError(
            f"env.prompt_format={name} needs the model to write {' and '.join(needed)}, which its "
            f"tokenizer reserves for the chat template; formats that work: "
            f"{', '.join(working) or 'none'}{advice}"
        )
