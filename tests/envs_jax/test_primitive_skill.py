"""Cases worked by hand from the manual, and what must hold after any skills at all."""

import itertools
import json
import math
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests import games
from vagen_jax.envs_jax import build, config_class
from vagen_jax.envs_jax.levels.batches import generate_levels

HOME = [-100, 0, 200]
RED, GREEN, PURPLE = [-50, -60, 20], [-50, 60, 20], [100, 0, 20]
APPLE = [-120, 150, 35]
STARTS = {
    "PlaceTwoCube": [RED, GREEN],
    "AlignTwoCube": [[120, -100, 20], [120, 150, 20]],
    "StackThreeCube": [RED, GREEN, PURPLE],
    "PutAppleInDrawer": [APPLE],
}


def pick(*point):
    return [0, *point, 0, 0, 0]


def place(*point):
    return [1, *point, 0, 0, 0]


def push(start, end):
    return [2, *start, *end]


@cache
def game(task):
    env = build(config_class("primitive_skill").parse(games.CONFIGS[task]))
    key = jax.random.key(0)
    return env, jax.jit(lambda *both: env.step_env(key, *both, env.default_params)[1:4])


def start(task, positions=None):
    positions = positions or STARTS[task]
    state = {"positions": positions, "yaws": [0] * len(positions), "held": -1}
    return game(task)[0].from_text(json.dumps(state | {"opening": 200 * ("Drawer" in task)}))


def played(task, *skills):
    """The last state, each skill's reward, and whether the episode is won."""
    state, rewards = start(task), []
    for skill in skills:
        state, reward, won = game(task)[1](state, np.float32(skill))
        rewards.append(round(float(reward), 4))
    return state, rewards, bool(won)


LIFT = pick(*RED)
CUBE_CASES = {
    "grasp at its edge": ([pick(-30, -80, 40)], [HOME, GREEN, PURPLE]),
    "grasp misses": ([pick(-29, -60, 20)], None),
    "one at a time": ([LIFT, pick(*GREEN)], [HOME, GREEN, PURPLE]),
    "nothing to place": ([place(0, 0, 20)], None),
    "falls to the table": ([LIFT, place(20, -150, 180)], [[20, -150, 20], GREEN, PURPLE]),
    "falls onto a cube": ([LIFT, place(-31, 60, 150)], [[-31, 60, 60], GREEN, PURPLE]),
    "would topple": ([LIFT, place(-30, 60, 60)], [HOME, GREEN, PURPLE]),
    "inside a cube": ([LIFT, place(-50, 60, 49)], [HOME, GREEN, PURPLE]),
    "covered": ([LIFT, place(-50, 60, 60), pick(*GREEN)], [[-50, 60, 60], GREEN, PURPLE]),
    "push": ([push((-50, 0, 20), (-50, -100, 20))], [[-50, -130, 20], GREEN, PURPLE]),
    "push above": ([push((-50, 0, 41), (-50, -100, 20))], None),
    "push beside": ([push((-20, 0, 20), (-20, -100, 20))], None),
    "push nowhere": ([push(RED, RED)], None),
    "push when holding": ([LIFT, push((-50, 0, 20), (-50, 150, 20))], [HOME, GREEN, PURPLE]),
    "clipped": ([LIFT, place(99_999, -99_999, -5)], [[150, -200, 20], GREEN, PURPLE]),
    "infinite": ([LIFT, place(math.inf, -math.inf, 20)], [[150, -200, 20], GREEN, PURPLE]),
    "not a number": ([LIFT, place(math.nan, math.nan, 20)], [[-1, -1, 20], GREEN, PURPLE]),
    "no skill": ([[3, *RED, 0, 0, 0], [-1, *RED, 0, 0, 0], [math.nan, *RED, 0, 0, 0]], None),
}


@pytest.mark.parametrize("case", CUBE_CASES)
def test_skills_on_cubes(case):
    skills, expected = CUBE_CASES[case]
    state, _, _ = played("StackThreeCube", *skills)
    assert state.positions.tolist() == (expected or STARTS["StackThreeCube"])


@pytest.mark.parametrize(("first", "last", "stop"), [(-150, 200, 3), (0, -200, -200)])
def test_a_pushed_cube_stops_at_another_or_at_the_edge(first, last, stop):
    state, _, _ = played("StackThreeCube", push((-50, first, 20), (-50, last, 20)))
    red, *others = state.positions.tolist()
    assert others == [GREEN, PURPLE]
    assert abs(stop) - 5 <= abs(red[1]) <= abs(stop)


def test_a_push_from_a_cubes_centre_leaves_it_ahead_of_the_gripper():
    state, _, _ = played("StackThreeCube", push((-50, -60, 20), (50, -60, 20)))
    assert state.positions[0].tolist() == [80, -60, 20]


INTO_DRAWER = pick(*APPLE), place(-300, -300, 300)
SHUT = push((-300, -150, 200), (-300, -400, 200))
EPISODES = {
    "PlaceTwoCube": [
        ([LIFT, place(80, -50, 20), pick(*GREEN), place(80, 100, 20)], [0.2, 0.2, 0.2, 1], True),
        ([LIFT, place(80, -49, 20), pick(*GREEN), place(80, 100, 20)], [0.2, -0.2, 0, 0], False),
        ([pick(*GREEN), place(80, 100, 20), LIFT, place(80, -100, 20)], [0, 0, 0.2, 1.4], True),
        ([LIFT, place(80, 100, 20), pick(*GREEN), place(80, -100, 20)], [0.2, -0.2, 0, 0], False),
    ],
    "AlignTwoCube": [
        (
            [pick(120, -100, 20), place(x, 0, 20), pick(120, 150, 20), place(-10, 80, 20)],
            rewards,
            won,
        )
        for x, rewards, won in ((10, [0, 0.2, 0, 1.2], True), (11, [0, 0, 0, 0.4], False))
    ],
    "StackThreeCube": [
        ([LIFT, place(-50, 60, 60), pick(*PURPLE), place(-50, 60, 100)], [0.2] * 3 + [1], True),
        ([pick(*PURPLE), place(-50, 60, 60), LIFT, place(-50, 60, 100)], [0, 0, 0.2, -0.2], False),
    ],
    "PutAppleInDrawer": [
        ([*INTO_DRAWER, SHUT], [0.2, 0.2, 1], True),
        ([*INTO_DRAWER, push((-300, -150, 200), (-300, -299, 200))], [0.2, 0.2, 0], False),
        ([*INTO_DRAWER, push((-300, -150, 300), (-300, -400, 300))], [0.2, 0.2, 0], False),
        ([SHUT, *INTO_DRAWER], [0, 0.2, -0.2], False),
    ],
}


@pytest.mark.parametrize("task", EPISODES)
def test_stages_pay_and_are_charged_back(task):
    for skills, rewards, won in EPISODES[task]:
        assert played(task, *skills)[1:] == (rewards, won), skills


def test_the_apple_rides_in_the_drawer():
    state, _, _ = played("PutAppleInDrawer", *INTO_DRAWER, SHUT)
    assert (state.positions.tolist(), state.opening) == ([[-300, -500, 185]], 0)


@pytest.mark.parametrize("cubes", [[RED, GREEN], [GREEN, RED]])
def test_wandering_takes_the_left_cube_to_either_target_whatever_its_colour(cubes):
    wander = jax.jit(jax.vmap(game("PlaceTwoCube")[0].wander, (None, 0)))
    turns = wander(start("PlaceTwoCube", cubes), jax.random.split(jax.random.key(0), 200)).tolist()
    left, right = ([pick(-50, -60, 20), place(80, y, 20)] for y in (-100, 100))
    assert turns.count(left) + turns.count(right) == 200
    assert 70 < turns.count(left) < 130


def test_the_text_does_not_say_which_cube_is_which_and_the_frame_does():
    env, _ = game("StackThreeCube")
    orders = itertools.permutations(STARTS["StackThreeCube"])
    states, draw = [start("StackThreeCube", list(order)) for order in orders], jax.jit(env.draw)
    [caption] = {env.caption(state).text() for state in states}
    assert caption == "Centres: (-50,-60,20), (100,0,20), (-50,60,20)"
    assert len({np.asarray(draw(state)).tobytes() for state in states}) == 6


@pytest.mark.parametrize(
    "task", [games.TASKS[0], *(pytest.param(t, marks=pytest.mark.full) for t in games.TASKS[1:])]
)
def test_no_skills_make_an_impossible_table_or_a_reward_that_is_not_finite(task):
    env, step = games.env(task), jax.jit(jax.vmap(game(task)[1]))
    states, chance = generate_levels(env, "train", games.numbered(256)), np.random.default_rng(0)
    first, total, space, half = states, 0, env.action_space(), STARTS[task][0][2]
    for _ in range(30):
        skills = chance.integers(space.low, space.high + 1, (256, 7)).astype(np.float32)
        aimed = states.positions[np.arange(256), chance.integers(len(STARTS[task]), size=256)]
        aimed = aimed + chance.integers(-30, 31, (256, 3)) + 40 * (skills[:, :1] == 1) * (0, 0, 1)
        skills[:, 1:4] = np.where(chance.random((256, 1)) < 0.7, aimed, skills[:, 1:4])
        wild = chance.choice([np.nan, np.inf, -np.inf, 1e30, -(2**31)], skills.shape)
        skills = jnp.where(chance.random(skills.shape) < 0.03, wild, skills)
        states, rewards, won = jax.device_get(step(states, skills))
        total += rewards
        assert (total >= -1e-5).all()
        assert (total <= env.max_progress_reward + won + 1e-5).all()
        for state in games.each(states):
            assert_physical(state, half, "Drawer" in task)
    assert all(env.from_text(env.to_text(state)) for state in games.each(states))
    assert (states.positions != first.positions).any((1, 2)).mean() > 0.9


def assert_physical(state, half, has_drawer):
    down = [at for n, at in enumerate(state.positions.tolist()) if n != state.held]
    for one, other in itertools.combinations(down, 2):
        assert one[2] != other[2] or math.dist(one, other) >= 2 * half * math.sqrt(2)
    for x, y, z in down:
        carried = any(math.dist((x, y, z - 2 * half), other) < 20 for other in down)
        assert z == half or carried or (has_drawer and z - half in (150, 400))
