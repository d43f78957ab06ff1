"""Multi-turn RL for vision-language agents, in JAX."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from vagen_jax.inference import ChatPolicy

__all__ = ["load_policy"]


def load_policy(name_or_dir: str | Path) -> "ChatPolicy":
    """A model by Hub name or folder, a run folder's latest policy, or "nano", untrained."""
    # Imported late: the command line must set JAX's options before anything starts it.
    from vagen_jax.inference import ChatPolicy

    return ChatPolicy.load(name_or_dir)
