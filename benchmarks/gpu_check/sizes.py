"""The sizes at which the parts run: the real ones, or a rehearsal's. Nothing else differs."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from vagen_jax.benchmarks.gpu_check.parts import REHEARSAL_VARIABLE


class Size(NamedTuple):
    is_rehearsal: bool
    decoder: Mapping[str, Any]  # Entries that replace those of the models' config.json,
    tower: Mapping[str, Any]  # and of its vision_config.
    step_keys: tuple[str, ...]  # Overrides for the `gpu-small` preset,
    nano_keys: tuple[str, ...]  # and for nano's run.
    copy_bytes: int  # The array and the matrix with which the card's limits are measured.
    matrix_side: int


FULL = Size(False, {}, {}, (), (), copy_bytes=2**31, matrix_side=8192)
REHEARSAL = Size(
    is_rehearsal=True,
    # Heads keep their 128 channels, among which the rotary sections are fixed.
    decoder={
        "vocab_size": 2048,
        "hidden_size": 256,
        "intermediate_size": 256,
        "num_hidden_layers": 3,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
    },
    tower={"depth": 2, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2},
    step_keys=(
        *("train.batch_size=4", "train.minibatch_size=2", "train.microbatch_size=1"),
        *("rollout.max_reply_tokens=48", "model.lora_rank=4", "judge.batch_size=8"),
    ),
    nano_keys=("cold_start.steps=8", "train.steps=2", "train.batch_size=32", "val.episodes=32"),
    copy_bytes=2**26,
    matrix_side=512,
)


def size_in_use() -> Size:
    return REHEARSAL if os.environ.get(REHEARSAL_VARIABLE) else FULL
