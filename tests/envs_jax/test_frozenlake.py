import jax
import numpy as np
import pytest
from gymnasium.envs.toy_text.frozen_lake import FrozenLakeEnv

from vagen_jax.envs_jax import make
from vagen_jax.envs_jax.levels.batches import generate_levels

OPEN_LAKE = ["FFF", "FSF", "FFG"]


def maps(env, count):
    levels = generate_levels(
        env, "train", np.stack([np.ones(count, int), np.arange(count)], axis=1)
    )
    return [
        env.to_text(jax.tree.map(lambda x, i=i: x[i], levels)).split("\n") for i in range(count)
    ]


def landing_shares(action, **slip):
    env, params = make("frozenlake", desc=OPEN_LAKE, render_mode="text", **slip)
    state, keys = env.from_text(OPEN_LAKE), jax.random.split(jax.random.key(action), 20_000)
    cells = jax.vmap(lambda key: env.step_env(key, state, action, params)[1].player)(keys)
    return np.bincount(cells, minlength=9) / len(keys)


def test_every_transition_matches_gymnasium():
    env, params = make("frozenlake")
    step = jax.jit(env.step_env)
    assert env.action_names == ("left", "down", "right", "up")
    for rows in maps(env, 12):
        table = FrozenLakeEnv(desc=rows, is_slippery=False).P
        for cell, action in np.ndindex(16, 4):
            state = env.from_text(rows).replace(player=np.int32(cell))
            _, after, reward, ended, _ = step(jax.random.key(0), state, action, params)
            assert [(1.0, after.player, reward, ended)] == table[cell][action]


def test_solutions_are_as_short_as_gymnasiums_table_allows():
    env, _ = make("frozenlake")
    solve = jax.jit(lambda state: env.solve(state, 16).length)
    for rows in maps(env, 64):
        table, text = FrozenLakeEnv(desc=rows, is_slippery=False).P, "".join(rows)
        reached = [{text.index("S")}]
        while text.index("G") not in reached[-1] and len(reached) < 17:
            reached.append(
                {table[cell][action][0][1] for cell in reached[-1] for action in range(4)}
            )
        assert solve(env.from_text(rows)) == len(reached) - 1


@pytest.mark.parametrize("action", range(4))
def test_slippery_ice_matches_gymnasium(action):
    expected = np.zeros(9)
    for probability, cell, _, _ in FrozenLakeEnv(desc=OPEN_LAKE, is_slippery=True).P[4][action]:
        expected[cell] += probability
    np.testing.assert_allclose(landing_shares(action, is_slippery=True), expected, atol=0.015)


def test_slip_prob_turns_the_move_sideways_before_the_ice_does():
    up, left, right, down = 1, 3, 5, 7
    alone = landing_shares(2, slip_prob=0.3)
    np.testing.assert_allclose(alone[[right, up, down, left]], [0.7, 0.15, 0.15, 0], atol=0.015)
    both = landing_shares(2, slip_prob=1.0, is_slippery=True)
    np.testing.assert_allclose(
        both[[right, up, down, left]], [1 / 3, 1 / 6, 1 / 6, 1 / 3], atol=0.015
    )


def test_frames_are_64_pixels_a_cell_up_to_512():
    assert make("frozenlake")[0].frame_shape == (256, 256)
    assert make("frozenlake", desc=["S" + "F" * 14 + "G"])[0].frame_shape == (32, 512)


def test_text_mode():
    env, _ = make("frozenlake", desc="sfh\r\nffg\r\n", render_mode="text")
    assert env.render_text(env.reset(jax.random.key(0))[1]) == " P _ O\n _ _ G"


@pytest.mark.parametrize(
    ("desc", "message"),
    [
        (["SH", "HG"], "unsolvable"),
        (["SFF", "FG"], "differ in length"),
        (["SF", "FF"], "one S and one G"),
        (["S?", "FG"], "row 1"),
    ],
)
def test_bad_maps_are_refused(desc, message):
    with pytest.raises(ValueError, match=message):
        make("frozenlake", desc=desc)
