"""Loads the tokenizer that `AutoTokenizer` would, without the PyTorch import that it brings."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from transformers import (
    GemmaTokenizer,
    GPT2Tokenizer,
    PreTrainedTokenizerFast,
    Qwen2Tokenizer,
    Qwen3_5Tokenizer,
)

# These ignore the splitting rules in tokenizer.json and bring their own.
_CLASSES = {
    kind.__name__: kind
    for kind in (GemmaTokenizer, GPT2Tokenizer, Qwen2Tokenizer, Qwen3_5Tokenizer)
}
# For these architectures transformers distrusts the class that the files name.
_OVERRULED = {
    "qwen2": "Qwen2Tokenizer",
    "qwen3_5": "Qwen3_5Tokenizer",
    "smolvlm": "PreTrainedTokenizerFast",
}


def load_tokenizer(
    folder: Path, model_type: str, settings: Mapping[str, Any]
) -> PreTrainedTokenizerFast:
    """Loads a folder's tokenizer. `settings` is what its `tokenizer_config.json` holds."""
    named = _OVERRULED.get(model_type, settings.get("tokenizer_class") or "")
    kind = _CLASSES.get(named.removesuffix("Fast"), PreTrainedTokenizerFast)
    return kind.from_pretrained(folder, local_files_only=True)
