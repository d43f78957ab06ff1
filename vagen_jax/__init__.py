"""Multi-turn RL for vision-language agents, in JAX.

from vagen_jax import Trainer, load_config

trainer = Trainer(load_config("sokoban", "train.steps=100"), run_dir="runs/first")
trainer.fit()
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from vagen_jax.errors import InputError, TrainingError

if TYPE_CHECKING:
    from vagen_jax.config.resolve import load_config
    from vagen_jax.inference import load_policy
    from vagen_jax.training.trainer import Trainer

__all__ = ["InputError", "Trainer", "TrainingError", "load_config", "load_policy"]

_MODULES = {
    "Trainer": "training.trainer",
    "load_config": "config.resolve",
    "load_policy": "inference",
}


def __getattr__(name: str) -> Any:
    """Imports late, since the command line must set JAX's options before anything starts it."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
