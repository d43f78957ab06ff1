"""What holds for every environment."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests import games
from tests.games import each, numbered
from vagen_jax.envs_jax import make
from vagen_jax.envs_jax.game import Game
from vagen_jax.envs_jax.levels.batches import distinct_levels, generate_levels

pytestmark = pytest.mark.slow

SLOW = ("long_horizon", "AlignTwoCube", "StackThreeCube", "PutAppleInDrawer")


@pytest.fixture(
    params=[pytest.param(name, marks=[pytest.mark.full] * (name in SLOW)) for name in games.CONFIGS]
)
def env(request):
    return games.env(request.param)


def layout(env, level):
    """What no move changes."""
    if env.name == "navigation":
        return b"".join(a.tobytes() for a in (level.room, level.blocks, level.kinds, level.places))
    if env.name == "primitive_skill":
        return level.yaws.tobytes()
    return env.to_text(level).translate(str.maketrans("@$+*S", "  ..F"))


def test_gymnax_contract_under_jit_and_vmap(env):
    params, keys = (
        env.default_params.replace(max_steps_in_episode=2),
        jax.random.split(jax.random.key(0), 8),
    )
    states = generate_levels(env, "train", numbered(8))
    step = jax.jit(jax.vmap(env.step, in_axes=(0, 0, 0, None)))
    actions = env.random_actions(keys[0], 8)
    assert all(map(env.action_space(params).contains, actions))
    _, states, _, ended, truncated, _ = step(keys, states, actions, params)
    assert not truncated.any()
    seen, states, reward, _, truncated, info = step(keys, jax.device_get(states), actions, params)

    space = env.observation_space(params)
    assert (seen.shape[1:], seen.dtype) == (space.shape, space.dtype)
    assert info["final_observation"].shape == seen.shape
    assert reward.dtype == np.float32
    np.testing.assert_array_equal(truncated, ~ended)
    assert not states.time[truncated].any(), "a truncated episode starts afresh"
    assert not jax.vmap(env.is_terminated)(states).any()


def test_the_solver_wins_every_level_and_a_won_level_stays_frozen(env):
    def play(state):
        solution = env.solve(state, 30)

        def step(state, move):
            move = jnp.where(env.choices(move) < 0, 0, move)
            _, state, reward, _, _ = env.step_env(
                jax.random.key(0), state, move, env.default_params
            )
            return state, reward

        return solution.length, *jax.lax.scan(step, state, solution.moves)

    lengths, final, rewards = jax.jit(jax.vmap(play))(distinct_levels(env, "val", 256))
    assert jax.vmap(env.is_won)(final).all()
    np.testing.assert_array_equal(final.time, lengths)
    assert not rewards[np.arange(30) >= lengths[:, None]].any()
    assert (rewards[np.arange(256), lengths - 1] >= 1).all()
    np.testing.assert_allclose(rewards.sum(-1), 1 + env.max_progress_reward, rtol=1e-6)


def test_no_validation_layout_is_a_training_layout(env):
    validation = each(distinct_levels(env, "val", 256))
    training = each(generate_levels(env, "train", numbered(4096)))
    assert len(set(map(env.to_text, validation))) == 256
    layouts = [{layout(env, level) for level in split} for split in (validation, training)]
    assert len(layouts[1]) > 250
    assert not layouts[0] & layouts[1]
    if env.name == "primitive_skill":
        starts = [{level.positions.tobytes() for level in part} for part in (validation, training)]
        assert not starts[0] & starts[1]


def test_a_validation_environment_stays_one_when_params_are_left_out():
    env, params = make("frozenlake", split="val")
    assert env.default_params == params != make("frozenlake")[1]


def test_a_level_depends_on_its_seed_and_not_on_its_batch(env):
    seeds = numbered(100)
    forwards, backwards = (
        generate_levels(env, "train", seeds),
        generate_levels(env, "train", seeds[:30:-1]),
    )
    jax.tree.map(lambda a, b: np.testing.assert_array_equal(a[:30:-1], b), forwards, backwards)


def test_boards_survive_text_and_back(env):
    for level in each(generate_levels(env, "train", numbered(32))):
        jax.tree.map(np.testing.assert_array_equal, env.from_text(env.to_text(level)), level)


def test_a_turn_of_wandering_is_made_of_actions(env):
    keys, levels = (
        jax.random.split(jax.random.key(0), 64),
        generate_levels(env, "train", numbered(64)),
    )
    turns = np.asarray(jax.jit(jax.vmap(env.wander))(levels, keys))
    assert turns.shape[1] == env.config.max_actions_per_step
    assert all(map(env.action_space().contains, turns[:, 0]))
    assert len(np.unique(turns, axis=0)) > 3


def test_the_defaults_that_a_new_game_inherits_work_on_a_plain_state():
    env, key = games.env("frozenlake"), jax.random.key(0)
    state = env.from_text("SF\nFG")
    later, moved = state.replace(time=3), state.replace(player=1)
    assert not Game.has_changed(env, state, later)
    assert Game.has_changed(env, state, moved)
    first, again, other = (Game.fingerprint(env, s).tolist() for s in (state, later, moved))
    assert first == again != other
    turn = Game.wander(env, state, key)
    assert len(turn) == env.config.max_actions_per_step
    assert all(map(env.action_space().contains, turn))
    assert Game.too_few_levels(env, "val", "none") == (
        "too few frozenlake levels are in the val split (none)"
    )


@pytest.mark.parametrize("env", ["sokoban", "frozenlake"], indirect=True)
def test_a_frame_shows_one_distinct_sprite_per_tile(env):
    side, sprites = env.cell_pixels, {}
    for level in each(generate_levels(env, "train", numbered(16))):
        frame, symbols = np.asarray(env.draw(level)), env.render_text(level).splitlines()
        for row, column in np.ndindex(env.shape):
            cell = frame[row * side : (row + 1) * side, column * side : (column + 1) * side]
            sprites.setdefault(symbols[row].split()[column], set()).add(cell.tobytes())
    assert len(sprites) >= 4
    assert all(len(looks) == 1 for looks in sprites.values())
    assert len(set.union(*sprites.values())) == len(sprites)


@pytest.mark.full
def test_levels_and_tokens_are_the_same_in_another_process():
    program = """
import hashlib, jax
from vagen_jax.envs_jax import make
from vagen_jax.envs_jax.levels.batches import distinct_levels
from vagen_jax.models.loading.nano.tokenizer import build_tokenizer
levels = distinct_levels(make("sokoban", min_solution_steps=(1, 5))[0], "val", 64)
parts = [leaf.tobytes() for leaf in jax.tree.leaves(levels)]
digest = hashlib.sha256(b"".join(parts) + build_tokenizer().backend_tokenizer.to_str().encode())
"""
    here = {}
    exec(program, here)
    there = subprocess.run(
        [sys.executable, "-c", program + "print(digest.hexdigest())"],
        env=os.environ | {"PYTHONHASHSEED": "12345"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert there.stdout.strip() == here["digest"].hexdigest()


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("sokobon", {}, "did you mean 'sokoban'"),
        ("sokoban", {"split": "test"}, "unknown split"),
        ("sokoban", {"num_box": 2}, "did you mean 'num_boxes'"),
        ("sokoban", {"dim_room": (4, 4)}, "no space to push"),
        ("sokoban", {"min_solution_steps": (5, 1)}, "low <= high"),
        ("frozenlake", {"size": "4"}, "size: should be a valid integer"),
        ("frozenlake", {"min_solution_steps": (30, 40)}, r"meet min_solution_steps=\[30, 40\]"),
        ("navigation", {"eval_set": "hard"}, "eval_set"),
        ("navigation", {"start_distance": (0.5, 2)}, "beyond success_threshold"),
        ("navigation", {"render_mode": "text"}, "render_mode"),
        ("navigation", {"resolution": 513}, "resolution"),
        ("PrimitiveSkill", {"env_id": "LiftCube"}, "env_id"),
        ("PrimitiveSkill", {"prompt_format": "grounding_symbolic"}, "cannot be drawn in symbols"),
    ],
)
def test_bad_settings_are_refused(name, arguments, message):
    with pytest.raises(ValueError, match=message):
        make(name, **arguments)
