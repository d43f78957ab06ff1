"""What a model is told about PrimitiveSkill."""

from vagen_jax.envs_jax.game import Wording
from vagen_jax.envs_jax.primitive_skill.rules import FINGER
from vagen_jax.envs_jax.primitive_skill.tasks import Task

_SKILLS = "pick(x,y,z)", "place(x,y,z)", "push(x1,y1,z1,x2,y2,z2)"


def wording(task: Task) -> Wording:
    table, name = task.table, task.names[0]
    spans = zip("xyz", table.low, table.high, strict=True)
    reach = ", ".join(f"{axis} {low} to {high}" for axis, low, high in spans)
    size = f"{'The apple is' if table.has_drawer else 'Cubes are'} {2 * table.half_size} wide."
    (x, y, z), lead = table.home, table.half_size + FINGER
    return Wording(
        f"You work a robot arm. {task.instruction}\n"
        "Lengths are in mm, with x towards you, y to your right and z up. "
        f"You reach {reach}. {size} The centres are listed without names.\n"
        f"pick lifts what is centred at a point, and holds it at ({x},{y},{z}). "
        "place sets it down. "
        f"push slides the gripper from point to point, with an object {lead} ahead of it.",
        _SKILLS,
        f'Give each centre, as in "{name} (-100,50,{table.half_size})".',
        f'Give each centre, as in {{"{name}": [-100, 50, {table.half_size}]}}.',
    )
