"""Self-imitation's examples, against plain searches and the games' own rules."""

import re

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import tiny
from tests.commands import SMALL_RUN, metrics, run, saved, untimed
from vagen_jax import InputError, load_config
from vagen_jax.config.resolve import resolve
from vagen_jax.envs_jax import build
from vagen_jax.envs_jax.levels.batches import distinct_levels, generate_levels
from vagen_jax.judge.games import exact_score
from vagen_jax.rollout.device.record import record
from vagen_jax.training import step
from vagen_jax.training.self_imitation import imitation_examples, without_loops

ON = "self_imitation.coef=1", "self_imitation.examples=32"
OPEN_ROOM = "######\n#@   #\n#    #\n#  $ #\n#  . #\n######"


@given(st.lists(st.integers(0, 4), min_size=1, max_size=12))
def test_a_way_without_loops_joins_both_ends_and_repeats_no_state(states):
    kept = without_loops(np.array([[state, 7] for state in states], np.uint32))
    visited = [states[0], *(states[move + 1] for move in kept)]
    assert [states[move] for move in kept] == visited[:-1]
    assert visited[-1] == states[-1]
    assert len(set(visited)) == len(visited)


def images_of(text):
    """All eight, with NumPy's own rotations."""
    grid = np.array([list(row) for row in text.split("\n")])
    turned = [np.rot90(each, times) for each in (grid, grid.T) for times in range(4)]
    return {"\n".join(map("".join, each)) for each in turned}


@pytest.mark.parametrize(
    "keys",
    [
        ("frozenlake",),
        pytest.param(("sokoban", "env.num_boxes=2"), marks=pytest.mark.full),
        pytest.param(("sokoban", "env.dim_room=[5,7]"), marks=pytest.mark.slow),
    ],
    ids=" ".join,
)
def test_mirrored_moves_have_the_mirrored_effect_and_never_show_a_validation_layout(keys):
    env, count = build(load_config(*keys, preset="cpu").game), 256
    levels = generate_levels(env, "train", tiny.seeds(count))
    moves = np.random.default_rng(0).integers(4, size=(count, 2))
    moves[:, 1] = -1
    mirror = jax.jit(jax.vmap(env.mirrored))
    images, turned = mirror(levels, moves, keys := jax.random.split(jax.random.key(0), count))
    play = jax.vmap(env.move_as_intended)
    expected = mirror(play(levels, moves[:, 0]), moves, keys)[0]
    jax.tree.map(np.testing.assert_array_equal, play(images, turned[:, 0]), expected)
    assert (turned[:, 1] == -1).all()

    def texts(states):
        states = jax.device_get(states)
        size = len(states.player)
        return [env.to_text(jax.tree.map(lambda x, n=n: x[n], states)) for n in range(size)]

    pairs = list(zip(texts(levels), texts(images), strict=True))
    assert all(image in images_of(level) for level, image in pairs)
    assert sum(level != image for level, image in pairs) > count / 3

    def layouts(states):
        return {text.translate(str.maketrans("@$+*S", "  ..F")) for text in texts(states)}

    assert not layouts(images) & layouts(distinct_levels(env, "val", 400))


def examples_of(answers):
    """Each example's board, moves and reply, from one episode with these answers."""
    collector = tiny.collector(*ON)
    dialogue, played = collector.dialogue, tiny.play_replies(collector, OPEN_ROOM, answers)
    examples, targets = imitation_examples(collector.config, record(dialogue, played))
    assert not examples.played[:, 1:].any()
    assert not targets.policy_weights.any()
    assert not targets.value_weights.any()
    assert (targets.sft_weights.any(axis=(1, 2)) == examples.played[:, 0]).all()
    return [
        (examples.state_at(n, 0), examples.state_at(n, 1), dialogue.reply_text(examples, n, 0))
        for n in np.flatnonzero(examples.played[:, 0])
    ]


def section(name, reply):
    return re.search(f"<{name}>(.*)</{name}>", reply)[1]


@pytest.mark.slow
def test_a_win_teaches_its_way_without_the_detours_and_with_true_descriptions():
    answers = [tiny.wm(each) for each in ("up,down,up", "right,right,down", "down")]
    env, found = tiny.collector(*ON).dialogue.env, examples_of(answers)
    way = ["#@   #\n#    #", "# @  #\n#    #", "#  @ #\n#    #", "#    #\n#  @ #"]
    boards = [f"######\n{rows}\n#  $ #\n#  . #\n######" for rows in way]
    left = []
    for before, after, reply in found:
        [made] = [n for n, board in enumerate(boards) if env.to_text(before) in images_of(board)]
        left.append(4 - made)
        assert len(section("answer", reply).split(",")) == min(left[-1], 3)
        assert env.solve(after, 4).length == max(left[-1] - 3, 0)
        assert exact_score(section("observation", reply), env, before) == 1
        assert exact_score(section("prediction", reply), env, after) == 1
    assert len(found) == 32
    assert set(left) == {1, 2, 3, 4}
    assert len({env.to_text(before) for before, *_ in found}) > 12


@pytest.mark.slow
def test_a_win_does_not_teach_the_policy_to_make_fewer_moves():
    collector, answers = tiny.collector(*ON), [tiny.wm("right,right,down"), tiny.wm("down")]
    dialogue, played = collector.dialogue, tiny.play_replies(collector, OPEN_ROOM, answers)
    examples, targets = imitation_examples(collector.config, record(dialogue, played))
    counts = set()
    for n, weights in enumerate(targets.sft_weights[:, 0]):
        pieces = zip(examples.reply_ids(n, 0), weights, strict=False)
        taught = b"".join(dialogue.vocabulary.token_bytes[id_] for id_, w in pieces if w).decode()
        reply = dialogue.reply_text(examples, n, 0)
        moves = section("answer", reply)
        counts.add(count := len(moves.split(",")))
        assert f"<answer>{moves}" in taught
        assert f"{section('prediction', reply)}</prediction>" in taught
        assert ("</answer>" in taught) == (count == 3)
    assert counts == {1, 2, 3}


@pytest.mark.slow
def test_an_update_takes_every_example_once():
    collector = tiny.collector(*ON)
    config, policy, learner = collector.config, tiny.policy(collector), tiny.learner(collector)
    played = tiny.play_replies(collector, OPEN_ROOM, [tiny.wm("right,right,down"), tiny.wm("down")])
    batch, state = record(collector.dialogue, played), tiny.first_state(collector, policy)
    batch = step.advantages(config, step.score(config, None, None, learner, state, batch))
    examples, targets = imitation_examples(config, batch)
    logprobs = tiny.scores(collector, policy, examples).logprobs
    expected = np.average(-logprobs, weights=targets.sft_weights)
    losses = step.update(config, learner, state, batch)[2]
    assert losses["sft_loss"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.slow
def test_a_loss_teaches_nothing():
    assert not examples_of([tiny.wm(each) for each in ("down,right,down", "right", "up")])


@pytest.mark.full
def test_a_run_learns_from_the_examples_and_resumes_to_the_same_weights(tmp_path):
    keys = *SMALL_RUN, "self_imitation.coef=1"
    for name, stops in {"whole": [4], "resumed": [2, 4]}.items():
        for steps in stops:
            assert run("train", "--run-dir", tmp_path / name, *keys, f"train.steps={steps}") == 0
    assert max(line["train/sft_loss"] for line in metrics(tmp_path / "whole")) > 0
    assert max(line["train/logprob_gap"] for line in metrics(tmp_path / "whole")) < 1e-3
    np.testing.assert_equal(saved(tmp_path / "whole"), saved(tmp_path / "resumed"))
    assert untimed(tmp_path / "whole")[-1] == untimed(tmp_path / "resumed")[-1]


@pytest.mark.parametrize(
    ("key", "cause"), [("host.enabled", "host driver"), ("control.shuffle_rewards", "hides")]
)
def test_what_it_cannot_go_with_is_refused(key, cause):
    with pytest.raises(InputError, match=cause):
        load_config("frozenlake", *ON, f"{key}=true", preset="cpu")


@pytest.mark.parametrize(
    "key",
    [
        *("algorithm.estimator=grpo", "judge.kind=none", "envrl.enabled=true"),
        *("judge.state_estimation_reward=0", "judge.transition_modeling_reward=0"),
        *("rewards.rules=[mine:brevity]", "algorithm.section_weights.rest=2"),
        *("control.shuffle_rewards=true", "host.enabled=true", "cold_start.data=chats.jsonl"),
    ],
)
def test_a_recipe_gives_it_up_for_a_method_or_a_driver_that_the_user_picks(key):
    config, said = resolve("sokoban", "cpu", [key])
    assert config.self_imitation.coef == 0
    assert f"self-imitation is off, since you set {key.partition('=')[0]}" in said


@pytest.mark.parametrize(
    "keys",
    [["seed=1", "algorithm.clip=0.3"], ["algorithm.estimator=grpo", "self_imitation.coef=4"]],
)
def test_a_recipe_keeps_it_beside_other_keys_and_when_it_is_asked_for(keys):
    config, said = resolve("sokoban", "cpu", keys)
    assert config.self_imitation.coef == 4
    assert "self-imitation" not in said
