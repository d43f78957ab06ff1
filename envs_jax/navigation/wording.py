"""What a model is told about Navigation."""

from functools import cache
from itertools import product

from vagen_jax.envs_jax.game import Wording
from vagen_jax.envs_jax.navigation.rules import ACTIONS
from vagen_jax.envs_jax.navigation.settings import InstructionSet, NavigationConfig
from vagen_jax.envs_jax.navigation.things import THINGS

PHRASINGS = 3
BUMPED = "", " You bumped into something."
_PLAIN = "Go to the {it.name}.", "Find the {it.name}.", "Walk up to the {it.name}."
_INSTRUCTIONS: dict[InstructionSet, tuple[str, str, str]] = {
    "base": _PLAIN,
    "common_sense": (
        "{it.need}. Go to what I need.",
        "{it.need}. Find the right thing for that.",
        "{it.need}. Lead the way.",
    ),
    "visual_appearance": (
        "Go to the {it.look}.",
        "Find the {it.look}.",
        "Walk up to the {it.look}.",
    ),
    "complex_instruction": (
        "This morning I asked about the {other.name}, but that can wait until our guests have "
        "left. What matters now is the {it.name}, so please go there.",
        "Please make your way to the {it.name}. You may pass the {other.name}, which has stood "
        "there since we moved in, but there is no need to stop at it.",
        "I could not decide between the {it.name} and the {other.name}, so I tossed a coin. It "
        "came down for the first, and that is where you should go.",
    ),
    "long_horizon": (
        "Go to the {it.name}, far across the room.",
        "Find the {it.name}. It may be behind a wall.",
        "Make the long walk to the {it.name}.",
    ),
}


@cache
def instructions(name: InstructionSet) -> tuple[str, ...]:
    """By phrasing, then by target, and then by another object."""
    every = product(_INSTRUCTIONS[name], THINGS, THINGS)
    return tuple(" " + text.format(it=it, other=other) for text, it, other in every)


def wording(config: NavigationConfig) -> Wording:
    return Wording(
        f"You are in a room. Get within {config.success_threshold:g} m of the target. A step is "
        f"{config.step_length:g} m, and a turn is a quarter circle.",
        ACTIONS,
        'Place the target from you, as in "lamp ahead left" or "target behind".',
        'Place the target from you, as in {"lamp": "ahead left"} or {"target": "behind"}.',
    )
