import numpy as np
import pytest

from tests import tiny
from tests.references.sokoban import shortest_solution
from vagen_jax.collectors.device import DeviceCollector
from vagen_jax.rollout.formats import FORMATS
from vagen_jax.rollout.text.prompts import SECTION_HINTS
from vagen_jax.rollout.trajectory import Stop
from vagen_jax.training.cold_start.demonstrations import demonstrations


def test_demonstrations_are_true_and_use_the_solver_only_near_a_win():
    collector = tiny.collector("cold_start.solver_moves=2")
    batch = tiny.judged(collector, demonstrations(collector.config, collector, draw=0))
    demos, f1 = batch.trajectory, batch.verdicts.f1
    assert demos.format_valid[demos.played].all()
    assert (f1[demos.played] == 1).all()

    env = collector.dialogue.env
    distance = np.array(
        [shortest_solution(env.to_text(demos.state_at(i, 0))) for i in range(len(f1))]
    )
    won_at_once = demos.rewards.task[:, 0] > 0
    assert won_at_once[distance <= 2].all()
    assert won_at_once[distance == 3].mean() < 0.5
    assert demos.success[distance >= 4].mean() < 0.4


def test_the_demonstrator_never_walks_into_a_hole():
    collector = DeviceCollector.prepare(tiny.config("mesh.data=1", recipe="frozenlake"))
    demos = demonstrations(collector.config, collector, draw=0)
    assert set(demos.stop) == {Stop.SUCCESS, Stop.TURN_LIMIT}


@pytest.mark.parametrize("format_name", FORMATS)
def test_every_format_can_be_demonstrated_within_the_presets_budget(format_name):
    key = f"env.prompt_format={format_name}"
    if "rlvmr" in format_name:  # Its recipe gives the model words of its own.
        collector = DeviceCollector.prepare(tiny.config(key, recipe="sokoban_rlvmr"))
    else:
        model = None if "perception" in format_name else tiny.model()  # Nano gets its tags.
        collector = DeviceCollector.prepare(tiny.config(key), model)
    collector.check_demonstrations()
    assert collector.dialogue.format.write(SECTION_HINTS) in collector.dialogue.system_prompt


def test_the_blank_frames_control_hides_the_board():
    collector = tiny.collector("control.blank_frames=true")
    assert not collector.dialogue.frame(collector.dialogue.env.from_text(tiny.WIN_RIGHT)).any()
