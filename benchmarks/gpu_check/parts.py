"""The parts of `make gpu`, and what each needs of the machine."""

from pathlib import Path
from typing import NamedTuple

CHECKOUT = Path(__file__).resolve().parents[2]
REHEARSAL_VARIABLE = "VAGEN_REHEARSAL"  # Tells the GPU tests to take the CPU and small sizes.

# What these bring with them is named too, since without a network each has to be carried in.
_ALWAYS_NEEDED = (
    *("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "tensorstore", "etils", "jaxtyping"),
    *("transformers", "tokenizers", "safetensors", "huggingface-hub", "jinja2"),
    *("pydantic", "pydantic-core", "annotated-types", "typing-inspection"),
    *("gymnax", "gymnasium", "farama-notifications", "cloudpickle", "matplotlib", "seaborn"),
    *("numpy", "scipy", "pillow", "pyyaml", "rich", "httpx", "filelock", "fsspec"),
)


class Part(NamedTuple):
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
    "tests": Part(f"{__package__}.correctness:run_tests", ("pytest", "torch"), is_timed=False),
    "verify": Part(f"{__package__}.correctness:verify", ("torch",), is_timed=False),
    "learn": Part(f"{__package__}.correctness:learn", is_timed=False),
    "rollout": Part(f"{__package__}.speed:rollout"),
    "step": Part(f"{__package__}.speed:step"),
    "judge": Part(f"{__package__}.speed:judge"),
    "peer": Part(f"{__package__}.peer:peer", ("torch", "peft"), jax_uses_gpu=False),
}
