import jax
import numpy as np
import pytest
from gym_sokoban.envs import SokobanEnv
from jumanji.environments import Sokoban as JumanjiSokoban
from jumanji.environments.routing.sokoban.generator import ToyGenerator

from tests.references.sokoban import cells, shortest_solution
from vagen_jax.envs_jax import make
from vagen_jax.envs_jax.levels.batches import generate_levels

GYM_REWARDS = {"step_penalty": 0.1, "box_reward": 1.0, "success_reward": 10.0}
SEVERAL_BOXES = {"dim_room": (6, 8), "num_boxes": 3, "min_solution_steps": (4, 9)}


def boards(env, count):
    levels = generate_levels(
        env, "train", np.stack([np.ones(count, int), np.arange(count)], axis=1)
    )
    return [env.to_text(jax.tree.map(lambda x, i=i: x[i], levels)) for i in range(count)]


def gym_sokoban(board):
    grid = np.array([list(row) for row in board.split("\n")])
    env = SokobanEnv(dim_room=grid.shape, num_boxes=len(cells(board, "$*")), reset=False)
    env.room_fixed = np.select([grid == "#", np.isin(grid, list(".*+"))], [0, 2], 1)
    pieces = [grid == "*", grid == "$", np.isin(grid, list("@+"))]
    env.room_state = np.select(pieces, [3, 4, 5], env.room_fixed)
    env.player_position = np.argwhere(env.room_state == 5)[0]
    env.num_env_steps, env.boxes_on_target = 0, len(cells(board, "*"))
    env.render = lambda mode: None
    return env


@pytest.mark.parametrize("settings", [{"min_solution_steps": (1, 5)}, SEVERAL_BOXES])
def test_transitions_and_rewards_match_gym_sokoban(settings):
    env, params = make("sokoban", **settings, **GYM_REWARDS)
    step, generator, rewards_seen = jax.jit(env.step_env), np.random.default_rng(0), set()
    assert env.action_names == ("up", "down", "left", "right")
    for board in boards(env, 48):
        theirs, state = gym_sokoban(board), env.from_text(board)
        for action in generator.integers(4, size=40):
            _, state, reward, ended, _ = step(jax.random.key(0), state, action, params)
            _, their_reward, their_end, _ = theirs.step(action + 1)
            text = env.to_text(state)
            assert cells(text, "@+") == {tuple(theirs.player_position)}
            assert cells(text, "$*") == set(
                map(tuple, np.argwhere(np.isin(theirs.room_state, (3, 4))))
            )
            assert (float(reward), bool(ended)) == (pytest.approx(their_reward), their_end)
            rewards_seen.add(round(their_reward, 1))
            if their_end:
                break
    assert rewards_seen >= ({-0.1, 0.9, -1.1} if "num_boxes" in settings else {-0.1, 10.9})


def test_levels_of_several_boxes_meet_the_filter_and_are_solved_by_the_shortest_path():
    env, _ = make("sokoban", **SEVERAL_BOXES, **GYM_REWARDS)
    solve = jax.jit(lambda state: env.solve(state, 9).length)
    for board in boards(env, 48):
        assert len(cells(board, "$*")) == len(cells(board, ".*+")) == 3
        assert 4 <= shortest_solution(board) == solve(env.from_text(board)) <= 9


@pytest.mark.parametrize(
    "settings", [{"min_solution_steps": (1, 5)}, {}], ids=["recipe", "default"]
)
def test_at_least_two_fifths_of_levels_need_four_moves(settings):
    lengths = np.array(
        [shortest_solution(board) for board in boards(make("sokoban", **settings)[0], 512)]
    )
    assert lengths.min() == 1
    assert lengths.max() == 5 if settings else lengths.max() > 5
    assert (lengths >= 4).mean() >= 0.45


def test_text_mode_and_frame_size():
    env, _ = make("sokoban", board="######\n#+$ *#\n# $. #\n#    #\n######", render_mode="text")
    seen, state = env.reset(jax.random.key(0))
    assert env.render_text(state).splitlines()[1:3] == [" # S X _ √ #", " # _ X O _ #"]
    assert seen.shape == (5, 6)
    assert env.draw(state).shape == (80, 96, 3)


def test_a_board_of_another_size_can_be_played_but_not_reset():
    env, params = make("sokoban", board="######\n#@$ .#\n######")
    arguments = jax.random.key(0), env.from_text("#####\n#@$.#\n#####"), 3, params
    assert env.step_env(*arguments)[4]["success"]
    with pytest.raises(ValueError, match="use `step_env`"):
        env.step(*arguments)


def test_a_board_reads_the_same_however_it_was_saved():
    env, _ = make("sokoban", min_solution_steps=(1, 5))
    board = "  ####\n###  #\n#@$ .#\n######"
    for saved in (
        "\ufeff" + board.replace("\n", " \r\n") + "\r\n\r\n",
        "\n" + board.replace(" ", "-"),
        ["    " + row for row in board.split("\n")],
    ):
        assert env.to_text(env.from_text(saved)) == board


@pytest.mark.parametrize(
    ("board", "message"),
    [
        ("", "empty"),
        ("#####\n#@$x#\n#####", "row 2 of the board holds 'x'"),
        ("#####\n# $.#\n#####", "one player"),
        ("######\n#@$$.#\n######", "2 boxes and 1 targets"),
        ("#####\n#@$. \n#####", "do not enclose"),
        ("#" * 40, "limit of 32x32"),
        ("#####\n#@* #\n#####", "already solved"),
        ("#####\n#$@.#\n#####", "unsolvable"),
    ],
)
def test_bad_boards_are_refused(board, message):
    with pytest.raises(ValueError, match=message):
        make("sokoban", board=board)


def test_layers_equal_jumanjis_observation():
    theirs, (env, params) = JumanjiSokoban(generator=ToyGenerator()), make("sokoban")
    their_state, _ = theirs.reset(jax.random.PRNGKey(0))
    symbols = np.array([list(" #."), list("   "), list("   "), list("@ +"), list("$ *")])
    rows = symbols[their_state.variable_grid, their_state.fixed_grid]
    state, step = env.from_text(["".join(row) for row in rows]), jax.jit(env.step_env)
    start, their_step = state.boxes, jax.jit(theirs.step)
    for action in np.random.default_rng(0).integers(4, size=100):
        their_state, seen = their_step(their_state, action)
        ours = env.action_names.index(("up", "right", "down", "left")[action])
        state = step(jax.random.key(0), state, ours, params)[1]
        np.testing.assert_array_equal(env.layers(state), seen.observation.grid, strict=True)
    assert (state.boxes != start).any()
