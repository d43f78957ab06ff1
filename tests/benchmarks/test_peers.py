"""Both sides of a comparison do the same work, and the command reports it."""

import json
import random

import numpy as np
import pytest
from gym_sokoban.envs.room_utils import generate_room

from tests import pretrained
from tests.commands import SMALL_RUN, run
from tests.references.sokoban import shortest_solution
from vagen_jax.benchmarks.envs.peers import is_won_within
from vagen_jax.benchmarks.models.ours import peer_inputs
from vagen_jax.benchmarks.models.scripted import scripted_collector
from vagen_jax.benchmarks.models.workload import Workload
from vagen_jax.benchmarks.torch_peers.smolvlm import SmolVLMPolicy
from vagen_jax.rollout.sampling.keys import Phase, episode_seeds

pytestmark = pytest.mark.slow

SMALL_WORK = {"episodes": 8, "turns": 2, "reply_tokens": 16, "system_tokens": 500, "rounds": 1}


def rows_of(tmp_path, *arguments):
    assert run("benchmark", *arguments, "--json", tmp_path / "rows.json") == 0
    rows = json.loads((tmp_path / "rows.json").read_text())
    assert all(row["ratio"] == row["ours"] / row["peer"] for row in rows if row["peer"])
    return rows


@pytest.mark.full
def test_transformers_is_shown_our_tokens_and_frames_and_says_the_same():
    work = Workload(model=str(pretrained.folder("idefics3")), **SMALL_WORK | {"episodes": 3})
    collector, seeds = scripted_collector(work), episode_seeds(0, Phase.TRAINING, 0, work.episodes)
    policy = collector.model.initial_policy(collector.config.seed)
    ours = collector.play(policy, collector.training_levels(seeds), seeds, greedy=True)
    inputs = peer_inputs(collector, ours)
    assert inputs.prefix_tokens == work.system_tokens
    assert not inputs.ids[:, inputs.reply_slots].any()
    assert len(np.unique(np.concatenate(inputs.frames), axis=0)) == work.episodes * work.turns
    for keep_cache in (False, True):
        theirs = SmolVLMPolicy(inputs).play(inputs.reply_slots, keep_cache, greedy=True)
        expected = ours.ids[ours.turn >= 0].reshape(work.episodes, -1)
        np.testing.assert_array_equal(theirs.ids[:, work.system_tokens :], expected)


def test_the_filter_on_gym_sokobans_rooms_agrees_with_a_plain_search():
    random.seed(0)
    np.random.seed(0)
    for _ in range(30):
        try:
            fixed, state, _ = generate_room((6, 6), num_steps=20, num_boxes=1)
        except (RuntimeError, RuntimeWarning):
            continue
        symbols = np.where((state == 5) & (fixed == 2), "+", np.array(list("# .*$@"))[state])
        moves = shortest_solution("\n".join(map("".join, symbols)))
        assert is_won_within(fixed, state, moves)
        assert not is_won_within(fixed, state, moves - 1)


@pytest.mark.full
def test_environments_are_reported_beside_their_peers(tmp_path):
    rows = rows_of(tmp_path, "envs", "--batch-sizes", 2, "--seconds", 0.01)
    peers = [row["peer_name"] for row in rows]
    assert peers == ["Jumanji", "gym-sokoban", "Gymnasium", None, None, "gym-sokoban"]


@pytest.mark.full
@pytest.mark.parametrize(("what", "peers"), [("rollout", 2), ("step", 3)])
def test_models_are_reported_beside_their_peers(what, peers, tmp_path):
    options = [f"--{key.replace('_', '-')}={value}" for key, value in SMALL_WORK.items()]
    rows = rows_of(tmp_path, what, "--model", pretrained.folder("idefics3"), *options)
    assert len({row["peer_name"] for row in rows} - {None}) >= peers  # llama.cpp may be there.
    assert rows[-1]["ours_detail"]["compile_seconds"] > 0


def test_a_recipes_step_is_reported_with_its_device(tmp_path):
    rows = {row["name"]: row for row in rows_of(tmp_path, "step", *SMALL_RUN)}
    assert rows["Step (cpu)"].keys() >= {"name", "ours", "peer", "peer_name", "unit", "ratio"}
    assert 0 < rows["Padding (cpu)"]["ours"] < 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("envs", "--batch-sizes", 0), "--batch-sizes"),
        (("rollout", "--reply-tokens", 1), "--reply-tokens"),
        (("step", "--episodes", 3), "multiple of 8"),
        (("step", "seed=1"), "need --config"),
        (("step", "--config", "sokoban", "--turns", 2), "key=value"),
    ],
)
def test_bad_options_are_refused(arguments, message, capsys):
    assert run("benchmark", *arguments) == 2
    assert message in capsys.readouterr().err
