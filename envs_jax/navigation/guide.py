"""What the full prompt says about Navigation, and the turn that it gives as an example."""

from typing import Any

import jax
import numpy as np

from vagen_jax.envs_jax.game import ExampleTurn, Guide
from vagen_jax.envs_jax.navigation import rules
from vagen_jax.envs_jax.navigation.settings import NavigationConfig
from vagen_jax.envs_jax.navigation.things import NAMES, THINGS

_EXAMPLE_MOVES = rules.LEFT, rules.LEFT, rules.FORWARD
_DIRECTIONS = "ahead, behind, left or right, or two of those together"


def guide(config: NavigationConfig) -> Guide:
    looks = "\n".join(f"{thing.name}: {thing.look}" for thing in THINGS)
    return Guide(
        "You are walking through a room. The task tells you which object is your target, and you "
        f"win when you are within {config.success_threshold:g} m of it. Walls, furniture and "
        "objects block your way. If you cannot see the target, turn to look for it.",
        "Each turn you get the task, and a picture of what is in front of you. Walls are beige, "
        "the floor has grey tiles, and furniture is plain brown blocks. The objects are simple "
        f"shapes:\n{looks}",
        "The moves move_forward, move_backward, move_left and move_right each take one step of "
        f"{config.step_length:g} m without turning. turn_left and turn_right turn you by 90 "
        f"degrees. look_up and look_down tilt your view by {rules.PITCH_DEGREES} degrees.",
        f"Name the target, and say where it is from you: {_DIRECTIONS}.",
        f"Give JSON with the target's name and where it is from you: {_DIRECTIONS}.",
    )


def example_turn(config: NavigationConfig, most_moves: int) -> ExampleTurn:
    """Walks towards a lamp that is too far away for the turn to end early."""
    start = 2000
    ahead = round(1000 * config.success_threshold) + 2 * config.stride
    left = round(0.4 * ahead) + 3 * config.stride // 2  # Two steps turn "ahead left" into "ahead".
    fields: dict[str, Any] = {
        "time": np.int32(0),
        "room": np.array([10_000, 10_000]),
        "blocks": np.zeros((0, 5), int),
        "kinds": np.array([NAMES.index("lamp")]),
        "places": np.array([[start + ahead, start + left]]),
        "phrasing": np.int32(0),
        "position": np.array([start, start]),
        "heading": np.int32(0),
        "pitch": np.int32(0),
        "bumped": np.False_,
    }
    before = after = rules.NavigationState(**fields)
    actions = np.array(_EXAMPLE_MOVES[:most_moves])
    for action in actions:
        after = jax.device_get(jax.jit(rules.move)(after, action, config.stride))
    return ExampleTurn(
        f"Suppose that your target is the lamp, and that it stands about {ahead / 1000:.1f} m "
        f"ahead and {left / 1000:.1f} m to the left.",
        "The way is clear, so I step to the left to line up with it, and then walk forward.",
        before,
        actions,
        after,
    )
