"""The work that both sides of a model benchmark do, and the inputs that we hand to a peer."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int, UInt8
from pydantic import Field

from vagen_jax.inputs.settings import Settings

GROUP_SIZE = 8
LEARNING_RATE = 1e-6


class Workload(Settings):
    """The options of `benchmark rollout` and `benchmark step`."""

    model: str = "HuggingFaceTB/SmolVLM-256M-Instruct"
    episodes: int = Field(default=16, ge=1, le=4096)
    turns: int = Field(default=5, ge=1, le=256)
    reply_tokens: int = Field(default=48, ge=16, le=4096)
    system_tokens: int = Field(default=500, ge=200, le=32_768)
    microbatch_size: int = Field(default=4, ge=1)
    rounds: int = Field(default=3, ge=1, le=100)


class PeerInputs(NamedTuple):
    """All that our policy was shown in a batch of equally long episodes, but not what it said."""

    ids: Int[np.ndarray, "episode slot"]  # From the system prompt on. The replies are zeros.
    positions: Int[np.ndarray, "episode slot 3"]
    reply_slots: Int[np.ndarray, "turn token"]
    frames: UInt8[np.ndarray, "episode turn height width 3"]
    banned: Bool[np.ndarray, " vocab"]
    prefix_tokens: int
    system_prompt: str
    model_folder: str  # Empty for random weights.

    def save(self, file: str) -> None:
        np.savez(file, allow_pickle=False, **self._asdict())

    @classmethod
    def load(cls, file: str) -> "PeerInputs":
        with np.load(file, allow_pickle=False) as arrays:
            return cls(**{name: a if a.ndim else a.item() for name, a in arrays.items()})
