"""What the full prompt says about PrimitiveSkill, and the turn that it gives as an example."""

from typing import Any

import jax
import numpy as np

from vagen_jax.envs_jax.game import ExampleTurn, Game, Guide
from vagen_jax.envs_jax.primitive_skill import rules, solver
from vagen_jax.envs_jax.primitive_skill.tasks import AlignTwoCube, PlaceTwoCube, Task

_MARKS = {
    PlaceTwoCube: " The targets are the two white discs.",
    AlignTwoCube: " The line x = 0 is painted white.",
}
_EXAMPLE_CUBES = (-62, 74, 20), (-18, -45, 20), (115, 140, 20)
_EXAMPLE_APPLE = ((-128, 153, 35),)
_LONGEST_SOLUTION = 4


def guide(task: Task) -> Guide:
    table = task.table
    spans = zip("xyz", table.low, table.high, strict=True)
    reach = ", ".join(f"{axis} from {low} to {high}" for axis, low, high in spans)
    home, width = ",".join(map(str, table.home)), 2 * table.half_size
    if table.has_drawer:
        things = (
            f"The apple is a red ball with a green leaf, {width} wide. The drawer is cream, and "
            "sticks out of the brown cabinet on the left."
        )
    else:
        things = f"Each cube has its own colour, and is {width} wide.{_MARKS.get(type(task), '')}"
    named = ", ".join((*task.names, *["drawer"] * table.has_drawer))
    return Guide(
        f"You are working a robot arm at a table. {task.instruction} Points are (x,y,z) in whole "
        "millimetres: x points towards you, y to your right, and z up from the table. The arm "
        f"reaches {reach}.",
        "Each turn you get a picture of the table, seen from the front, with the grey gripper "
        f"above it. {things} You also get the objects' centres without their names, from left to "
        "right, so use the picture to tell which is which.",
        "There are three moves, and one that cannot be done does nothing.\n"
        f"pick(x,y,z) lifts the object whose centre is at that point, and holds it at ({home}).\n"
        "place(x,y,z) sets the held object down with its centre at that point.\n"
        "push(x1,y1,z1,x2,y2,z2) slides the empty gripper from the first point to the second. An "
        f"object in its way is pushed along, {table.half_size + rules.FINGER} ahead of it.",
        f"Name each object ({named}), and give its centre as (x,y,z).",
        f"Give JSON with each object's name ({named}) and its centre as [x, y, z].",
    )


def example_turn(env: Game, task: Task, most_moves: int) -> ExampleTurn:
    """Lets the solver move the first object to where it belongs."""
    has_drawer = task.table.has_drawer
    positions = np.array(_EXAMPLE_APPLE if has_drawer else _EXAMPLE_CUBES[: len(task.names)])
    fields: dict[str, Any] = {
        "time": np.int32(0),
        "positions": positions,
        "yaws": np.zeros(len(positions), int),
        "held": np.int32(rules.NOTHING),
        "opening": np.int32(rules.DRAWER_OPENING * has_drawer),
    }
    before = after = rules.TableState(**fields)
    solution = jax.jit(solver.solve, static_argnums=(0, 2))(task, before, _LONGEST_SOLUTION)
    pick, place = pair = np.asarray(solution.moves)[:2]
    for action in pair[:most_moves]:
        after = jax.device_get(jax.jit(rules.move, static_argnums=0)(task.table, after, action))
    centres = {name: centre for name, [centre] in env.objects(before).items()}
    order = sorted(centres, key=lambda name: centres[name][1])
    [first] = (name for name in order if centres[name] == tuple(pick[1:4]))
    return ExampleTurn(
        f'Suppose that you read "{env.caption(before).text()}", and that from left to right the '
        f"picture shows: {', '.join(order)}.",
        f"The {first}{' cube' * (not has_drawer)} goes first. I pick it at its centre, and place "
        f"it at ({','.join(map(str, place[1:4]))}).",
        before,
        pair[:most_moves],
        after,
    )
