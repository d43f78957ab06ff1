"""Tokenizers other than nano's, trained here so that nothing is downloaded."""

from functools import cache

from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

from tests import tiny

CORPUS = [
    "Turn 1:\n # # #\n # P _\n X O #\n √ S G\n",
    "Turn 2 again:\n",
    "<answer>up,down,left,right</answer><think>x</think><observation></observation>",
]


def trained(pattern):
    nano, tokenizer = tiny.model().tokenizer, Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(pattern), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        special_tokens=[token.content for token in nano.added_tokens_decoder.values()],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(CORPUS, trainer)
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token=nano.eos_token, chat_template=nano.chat_template
    )


@cache
def qwen_style():
    """Words take one leading mark, punctuation takes the line ends after it, tags fall apart."""
    return trained(r"[^\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+\n*|\s*\n+|\s+")


@cache
def merges_whole_lines():
    return trained(r"[^\n]+\n?")
