import json
import math
from functools import cache

import jax
import numpy as np
import pytest

from tests import games
from tests.references.rooms import Room, pose_of
from vagen_jax.envs_jax import build, config_class
from vagen_jax.envs_jax.levels.batches import generate_levels
from vagen_jax.errors import InputError

SETS = ("base", "common_sense", "visual_appearance", "complex_instruction", "long_horizon")


def unprobed(**keys):
    return build(config_class("navigation").parse(keys))


def room_with(kinds=(0,), places=((4000, 2500),), **parts):
    """Empty but for a corner's furniture, with the player at (1000, 2500), facing +x."""
    state = {
        "room": [5000, 5000],
        "blocks": [[300, 300, 250, 250, 400]],
        "kinds": kinds,
        "places": places,
        "position": [1000, 2500],
        "bumped": False,
    }
    return json.dumps(dict.fromkeys(("phrasing", "heading", "pitch"), 0) | state | parts)


@cache
def lone():
    return unprobed(objects=1, furniture=1, resolution=64)


@pytest.mark.parametrize(
    "name", ["navigation", pytest.param("long_horizon", marks=pytest.mark.full)]
)
def test_random_walks_match_the_plain_rules(name):
    env, key = games.env(name), jax.random.key(0)
    states = generate_levels(env, "train", games.numbered(64))
    rooms, poses = map(list, (map(Room, games.each(states)), map(pose_of, games.each(states))))
    step = jax.jit(jax.vmap(lambda s, a: env.step_env(key, s, a, env.default_params)[1:4]))
    bumps = 0
    for actions in np.random.default_rng(0).choice(8, (100, 64), p=[0.44] + [0.08] * 7):
        states, rewards, ended = jax.device_get(step(states, actions))
        for n, (room, before, state) in enumerate(
            zip(rooms, poses, games.each(states), strict=True)
        ):
            action, playing = env.action_names[actions[n]], not room.is_won(before)
            poses[n] = room.after(before, action) if playing else before
            assert (pose_of(state), ended[n]) == (poses[n], room.is_won(poses[n]))
            assert rewards[n] == (playing and ended[n])
            assert state.bumped == (playing and "move" in action and poses[n] == before)
        bumps += states.bumped.sum()
    assert bumps > 100
    assert 0 < ended.sum() < 64


def test_levels_start_as_documented_and_the_solver_takes_the_fewest_steps():
    env, hidden = games.env("navigation"), 0
    levels = generate_levels(env, "train", games.numbered(64))
    solutions = jax.jit(jax.vmap(lambda level: env.solve(level, 30).moves))(levels)
    for level, moves in zip(games.each(levels), np.asarray(solutions), strict=True):
        room, pose = Room(level), pose_of(level)
        assert room.fits(*pose[:2])
        assert 2500 <= math.dist(pose[:2], room.target) <= 3000
        assert sum("move" in name for name in env.write_actions(moves)) == room.fewest_steps(pose)
        [[(ahead, right)]] = env.objects(level).values()
        hidden += abs(math.degrees(math.atan2(right, ahead))) > 50
    assert 32 < hidden < 64


def test_no_step_is_long_enough_to_pass_through_a_wall():
    env = unprobed(objects=1, furniture=1, step_length=1)
    state = env.from_text(room_with(blocks=[[1500, 2500, 50, 1000, 2600]]))
    after, _ = env.move(jax.random.key(0), state, 0)
    assert (after.position.tolist(), after.bumped) == ([1000, 2500], True)


@pytest.mark.parametrize("action", [-1, 8, 2**31 - 1])
def test_a_number_that_is_no_action_does_nothing(action):
    state = lone().from_text(room_with())
    assert lone().to_text(lone().move(jax.random.key(0), state, action)[0]) == lone().to_text(state)


def test_every_kind_of_object_looks_different_and_stands_where_the_facts_say():
    env = lone()
    draw = jax.jit(env.draw)
    states = [env.from_text(room_with([kind], [[4000, 1000]])) for kind in range(14)]
    frames = np.array([draw(state) for state in states], int)
    empty = np.array(draw(env.from_text(room_with(places=[[400, 4500]]))), int)
    for state, frame in zip(states, frames, strict=True):
        assert list(env.objects(state).values()) == [[(3000, 1500)]]
        column = np.nonzero((frame != empty).any(-1))[1].mean()
        assert column == pytest.approx(31.5 + 32 * 0.5 / math.tan(math.radians(50)), abs=1.5)
    differing = (abs(frames[:, None] - frames).max(-1) > 40).sum((-1, -2))
    assert differing[~np.eye(14, dtype=bool)].min() >= 20


@pytest.mark.parametrize("eval_set", SETS)
def test_an_instruction_singles_out_the_target_and_names_it_only_in_some_sets(eval_set):
    env = unprobed(eval_set=eval_set, objects=2, furniture=1)
    blocks, seen = [[300, 300, 250, 250, 400]] * (1 + (eval_set == "long_horizon")), set()
    for kind, phrasing in np.ndindex(14, 3):
        kinds, places = [kind, (kind + 5) % 14], [[4000, 1000], [4000, 4000]]
        state = env.from_text(room_with(kinds, places, phrasing=phrasing, blocks=blocks))
        [name], text = env.objects(state), env.caption(state).text()
        assert (name in text) == (eval_set not in ("common_sense", "visual_appearance"))
        seen.add(text)
    assert len(seen) == 14 * 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("####", "JSON object"),
        ("[" * 60_000, "JSON object"),
        (" " * 70_000, "up to 65536 characters"),
        (room_with(kinds=[0, 1]), "has the shapes"),
        (room_with(heading=1.5), "whole numbers"),
        (room_with(position=[10**30, 0]), "whole numbers"),
        (room_with(blocks=[[-(2**63), 300, 250, 250, 400]]), "whole numbers"),
        (room_with(kinds=[14]), "out of range"),
    ],
    ids=range(8),
)
def test_a_bad_state_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        lone().from_text(text)
