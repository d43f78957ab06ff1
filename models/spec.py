"""Everything about a model but its weights: its `config.json` and its tokenizer."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from transformers import PreTrainedTokenizerFast

from vagen_jax.errors import InputError
from vagen_jax.models.config import ModelConfig
from vagen_jax.models.qwen2_5_vl.config import read_config


@dataclass(frozen=True)
class ModelSpec:
    config_json: dict[str, Any]
    tokenizer: PreTrainedTokenizerFast

    @property
    def config(self) -> ModelConfig:
        return read_config(self.config_json)

    def save(self, folder: Path) -> None:
        self.tokenizer.save_pretrained(folder)
        (folder / "config.json").write_text(json.dumps(self.config_json, indent=2) + "\n")

    @classmethod
    def load(cls, folder: Path) -> Self:
        try:
            config_json = json.loads((folder / "config.json").read_text())
            read_config(config_json)
            tokenizer = PreTrainedTokenizerFast.from_pretrained(folder, local_files_only=True)
        except (OSError, ValueError, KeyError) as error:
            cause = str(error).partition("\n")[0]
            raise InputError(f"cannot read the model in {folder}: {cause}") from None
        return cls(config_json, tokenizer)
