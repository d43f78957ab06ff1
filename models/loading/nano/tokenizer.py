"""Nano's byte-level BPE. It encodes any text, and the words of `corpus.txt` as one token each."""

import re
from collections.abc import Sequence
from importlib.resources import files

from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

_CONTROL_TOKENS = [
    "<|endoftext|>",
    "<|im_start|>",
    "<|im_end|>",
    "<|vision_start|>",
    "<|vision_end|>",
    "<|image_pad|>",
    "<|video_pad|>",
]
# Merges stay inside these pieces: a run of tags, a relation, a word, a digit, any other character.
_PIECES = r"(?:</?[a-z]+>)+| same (?:row|column)| ?[A-Za-z]+| ?[0-9]| ?[^\sA-Za-z0-9]|\s"


def build_tokenizer(words: Sequence[str] = ()) -> PreTrainedTokenizerFast:
    """Trains nano's tokenizer. Each of `words` is one token, with or without a space before it."""
    folder = files("vagen_jax.models.loading.nano")
    phrases = sorted((word for word in words if not re.fullmatch("[A-Za-z]+", word)), key=len)
    pieces = "|".join([*(f" ?{re.escape(phrase)}" for phrase in reversed(phrases)), _PIECES])
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(pieces), behavior="isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        special_tokens=_CONTROL_TOKENS,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    corpus = (folder / "corpus.txt").read_text(encoding="utf-8")
    added = [space + word for word in words for space in ("", " ")]
    tokenizer.train_from_iterator([*corpus.splitlines(), *added], trainer)
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        eos_token="<|im_end|>",
        pad_token="<|endoftext|>",
        chat_template=(folder / "chat_template.jinja").read_text(encoding="utf-8"),
    )
