"""The parts of `make gpu`, what each needs of the machine, and the sizes at which they run."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

CHECKOUT = Path(__file__).resolve().parents[2]
REHEARSAL_VARIABLE = "VAGEN_REHEARSAL"  # Tells the GPU tests to take the CPU and small sizes.

# What these bring with them is named too, since without a network each has to be carried in.
_ALWAYS_NEEDED = (
    *("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "tensorstore", "etils", "jaxtyping"),
    *("transformers", "tokenizers", "safetensors", "huggingface-hub", "jinja2"),
    *("pydantic", "pydantic-core", "annotated-types", "typing-inspection"),
    *("gymnax", "gymnasium", "farama-notifications", "cloudpickle", "matplotlib", "seaborn"),
    *("numpy", "scipy", "pillow", "pyyaml", "rich", "httpx", "filelock", "fsspec", "cachetools"),
)


class Part(NamedTuple):
    """A piece of `make gpu` that runs in a process of its own."""

    function: str  # As "module:name". It takes a `Size`, and yields checks and figures.
    extra_packages: tuple[str, ...] = ()
    # An untimed part takes GPU memory only as it needs it, so that several can run at once.
    is_timed: bool = True
    jax_uses_gpu: bool = True

    @property
    def packages(self) -> tuple[str, ...]:
        return *_ALWAYS_NEEDED, *self.extra_packages


# In the order in which they run. `step` loads the program that `rollout` has compiled.
PARTS = {
    "tests": Part(f"{__package__}.gpu_tests:run_tests", ("pytest", "torch"), is_timed=False),
    "families": Part(
        f"{__package__}.gpu_tests:run_families", ("pytest", "pytest-xdist", "torch"), is_timed=False
    ),
    "verify": Part(f"{__package__}.correctness:verify", ("torch",), is_timed=False),
    "learn": Part(f"{__package__}.correctness:learn", is_timed=False),
    "rollout": Part(f"{__package__}.speed:rollout"),
    "step": Part(f"{__package__}.speed:step"),
    "judge": Part(f"{__package__}.speed:judge"),
    "peer": Part(f"{__package__}.peer:peer", ("torch", "peft"), jax_uses_gpu=False),
}


class Size(NamedTuple):
    """The sizes at which the parts run: the real ones, or a rehearsal's. Nothing else differs."""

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
