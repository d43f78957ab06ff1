"""The work that both sides of a model benchmark do."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import Field

from vagen_jax.inputs.settings import Settings

GROUP_SIZE = 8
LEARNING_RATE = 1e-6
MATRIX_SIDE = 2048


class Workload(Settings):
    model: str = "HuggingFaceTB/SmolVLM-256M-Instruct"
    episodes: int = Field(default=16, ge=1, le=4096)
    turns: int = Field(default=5, ge=1, le=256)
    reply_tokens: int = Field(default=48, ge=16, le=4096)
    system_tokens: int = Field(default=500, ge=200, le=32_768)
    microbatch_size: int = Field(default=4, ge=1)
    rounds: int = Field(default=3, ge=1, le=100)


class Inputs(NamedTuple):
    """What our side was shown, for a peer to be shown too."""

    prefix: np.ndarray
    prompts: np.ndarray  # [episode, turn, token], padded with -1 on the right.
    frames: np.ndarray  # [episode, turn, height, width, 3]
    banned: np.ndarray  # Token ids.
    folder: np.ndarray  # Each of these three holds one string.
    system_prompt: np.ndarray
    first_prompt: np.ndarray

    def save(self, file: str) -> None:
        np.savez(file, allow_pickle=False, **self._asdict())

    @classmethod
    def load(cls, file: str | Path) -> "Inputs":
        with np.load(file, allow_pickle=False) as arrays:
            return cls(**arrays)
