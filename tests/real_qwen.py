"""Small random Qwen models that have Qwen's real vocabulary and chat templates.

The vocabulary is read from the installed `qwen-agent` package, and the templates from TRL, so
nothing is downloaded. Qwen3.5 has a larger vocabulary of its own, which no package holds: here it
gets Qwen3's, with its own template and splitting rules.

    python -m tests.real_qwen OUT [FAMILY]      # writes a folder for `model.name`
"""

import base64
import copy
import json
import shutil
import sys
from functools import cache
from importlib.metadata import distribution

import torch
import transformers
from tokenizers import AddedToken
from transformers.convert_slow_tokenizer import bytes_to_unicode

from tests import pretrained

TEMPLATES = {"qwen2_5_vl": "qwen2_5_vl", "qwen3_vl": "qwen3_vl", "qwen3_5": "qwen3_5_think"}
FAMILIES = tuple(TEMPLATES)
OUTPUT_ROWS = 151_936

# These follow the learnt tokens, in this order.
_CONTROL_TOKENS = [
    *("<|endoftext|>", "<|im_start|>", "<|im_end|>"),
    *(f"<|{kind}_{end}|>" for kind in ("object_ref", "box", "quad") for end in ("start", "end")),
    *("<|vision_start|>", "<|vision_end|>", "<|vision_pad|>", "<|image_pad|>", "<|video_pad|>"),
]
_WRITABLE_TOKENS = [
    *("<tool_call>", "</tool_call>"),
    *(f"<|fim_{part}|>" for part in ("prefix", "middle", "suffix", "pad")),
    *("<|repo_name|>", "<|file_sep|>"),
]
_SINCE_QWEN3 = ["<tool_response>", "</tool_response>", "<think>", "</think>"]

_QWEN3_PROCESSOR = {
    "processor_class": "Qwen3VLProcessor",
    "size": {"shortest_edge": 256**2, "longest_edge": 4096**2},
    "patch_size": 16,
    "image_mean": [0.5] * 3,
    "image_std": [0.5] * 3,
}
_PROCESSORS = {
    "qwen2_5_vl": {
        "processor_class": "Qwen2_5_VLProcessor",
        "min_pixels": 56**2,
        "max_pixels": 3584**2,
        "patch_size": 14,
    },
    "qwen3_vl": _QWEN3_PROCESSOR,
    "qwen3_5": _QWEN3_PROCESSOR,
}


@cache
def tokenizer(family="qwen2_5_vl"):
    """Shared by all callers, so it must not be changed."""
    kind = transformers.Qwen3_5Tokenizer if family == "qwen3_5" else transformers.Qwen2Tokenizer
    vocabulary, merges = _learnt_tokens()
    made = kind(vocab=dict(vocabulary), merges=merges, unk_token=None)
    made.add_tokens([AddedToken(text, special=True) for text in _CONTROL_TOKENS], True)
    writable = _WRITABLE_TOKENS + _SINCE_QWEN3 * (family != "qwen2_5_vl")
    made.add_tokens([AddedToken(text, normalized=False) for text in writable])
    made.eos_token, made.pad_token = "<|im_end|>", "<|endoftext|>"
    made.chat_template = _installed("trl", f"trl/chat_templates/{TEMPLATES[family]}.jinja")
    return made


@cache
def folder(family="qwen2_5_vl", dtype="bfloat16"):
    """A Hugging Face folder, which lasts as long as the process and must not be changed."""
    path, id_of = pretrained.scratch_folder(family), tokenizer(family).convert_tokens_to_ids
    stop, pad = id_of("<|im_end|>"), id_of("<|endoftext|>")
    settings = copy.deepcopy(pretrained.CONFIGS[family]) | {
        "vision_start_token_id": id_of("<|vision_start|>"),
        "vision_end_token_id": id_of("<|vision_end|>"),
        "image_token_id": id_of("<|image_pad|>"),
        "video_token_id": id_of("<|video_pad|>"),
        "tie_word_embeddings": True,
    }
    settings["text_config"] |= {"vocab_size": OUTPUT_ROWS, "eos_token_id": stop}
    settings["text_config"] |= {"bos_token_id": pad, "pad_token_id": pad}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **settings)
    model = transformers.AutoModelForImageTextToText.from_config(config)
    model.to(getattr(torch, dtype)).save_pretrained(path)
    tokenizer(family).save_pretrained(path)
    processor = {"image_processor_type": "Qwen2VLImageProcessor"} | _PROCESSORS[family]
    (path / "preprocessor_config.json").write_text(json.dumps(processor))
    # Like the published file, it asks for a penalty that training never applies.
    generation = {"do_sample": True, "repetition_penalty": 1.05, "pad_token_id": pad}
    generation["eos_token_id"] = [stop, pad]
    (path / "generation_config.json").write_text(json.dumps(generation))
    return path


@cache
def _learnt_tokens():
    """The file ranks the tokens and lists no merges, so each token's merge is worked out."""
    lines = _installed("qwen-agent", "qwen_agent/utils/qwen.tiktoken").splitlines()
    spelling = bytes_to_unicode()
    ranks = {
        base64.b64decode(encoded).decode("latin-1").translate(spelling): int(rank)
        for encoded, rank in map(str.split, lines)
    }
    merges = [_last_merge(token, ranks) for token in sorted(ranks, key=ranks.get) if token[1:]]
    return ranks, merges


def _last_merge(token, ranks):
    """Runs BPE on a token's own bytes until only two parts are left."""
    parts, never = list(token), len(ranks)
    while len(parts) > 2:
        joined = [ranks.get(parts[n] + parts[n + 1], never) for n in range(len(parts) - 1)]
        first = joined.index(min(joined))
        parts[first : first + 2] = [parts[first] + parts[first + 1]]
    return tuple(parts)


def _installed(package, file):
    """Reads a file without importing its package, whose own dependencies may be missing."""
    return distribution(package).locate_file(file).read_text(encoding="utf-8")


if __name__ == "__main__":
    shutil.copytree(folder(*sys.argv[2:]), sys.argv[1])
