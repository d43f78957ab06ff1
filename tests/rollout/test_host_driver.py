"""Our Sokoban gives the same episodes under both drivers, in this process and over HTTP."""

from contextlib import closing
from dataclasses import fields

import jax
import numpy as np
import pytest

from tests import servers, tiny
from vagen_jax.collectors.device import DeviceCollector
from vagen_jax.collectors.host import HostCollector
from vagen_jax.collectors.tasks import TaskSampler
from vagen_jax.evaluation.metrics import episode_metrics
from vagen_jax.rewards.judging import add_rewards
from vagen_jax.rollout.device.replay import replay
from vagen_jax.rollout.host.scripted import as_reply
from vagen_jax.rollout.sampling.keys import Phase, as_seed, episode_seeds
from vagen_jax.training.cold_start.demonstrations import demonstrations

pytestmark = pytest.mark.slow


def hosted(device_collector, *overrides):
    config = tiny.variant(device_collector, "host.enabled=true", *overrides).config
    return closing(HostCollector.prepare(config, tiny.model()))


def validated(collector, player):
    return tiny.validation(collector).play(player).trajectory


def rows(trajectory):
    """Each episode's conversations, whole."""
    prefix, width = list(trajectory.prefix[0]), trajectory.layout.row_width
    ids, turns = (a.reshape(len(a), -1, width) for a in (trajectory.ids, trajectory.turn))
    return [
        [prefix + list(row[used >= 0]) for row, used in zip(*episode, strict=True) if used[0] >= 0]
        for episode in zip(ids, turns, strict=True)
    ]


def assert_alike(on_device, on_host):
    assert rows(on_host) == rows(on_device)
    # The two lay rows out in their own widths, and name actions and states in their own ways.
    laid_out = {"layout", "prefix", "ids", "turn", "reply_start", "summary_start"}
    laid_out |= {"frames", "row_frames", "frames_until", "images"}
    named = {"states", "fingerprints", "actions", "arguments"}
    for name in {field.name for field in fields(on_host)} - laid_out - named:
        both = (jax.tree.leaves(getattr(each, name)) for each in (on_host, on_device))
        for ours, theirs in zip(*both, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-4, err_msg=name)
    np.testing.assert_array_equal(on_host.actions >= 0, on_device.actions >= 0)
    for alike in (same_states, same_actions):
        np.testing.assert_array_equal(alike(on_host), alike(on_device))


def same_states(trajectory):
    seen = trajectory.fingerprints[:, :-1][trajectory.played]
    return (seen[:, None] == seen).all(axis=-1)


def same_actions(trajectory):
    taken = trajectory.action_words[trajectory.played]
    return (taken[:, None] == taken).all(axis=-1)


def assert_same_figures(on_device, on_host):
    figures, expected = episode_metrics(on_host), episode_metrics(on_device)
    assert (figures.pop("environment_errors"), figures.pop("stop_broken")) == (0, 0)
    shared = {name: value for name, value in figures.items() if not name.startswith("env_")}
    assert shared == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("strict", [True, False])
def test_malformed_cut_off_and_idle_replies_mean_the_same(strict):
    device_collector = tiny.collector(f"env.strict_format={strict}", "env.min_solution_steps=[1,2]")
    dialogue, rollout = device_collector.dialogue, device_collector.config.rollout
    moves = "up", "down", "left", "right", "up,up,up", "left,right,left", "down,jump", "jump"
    texts = [*map(tiny.wm, moves), *(f"<answer>{move}</answer>" for move in moves), "hm", ""]
    whole = [[*dialogue.vocabulary.encode(text), dialogue.vocabulary.stop_id] for text in texts]
    replies = [each[: rollout.max_reply_tokens] for each in whole] + [
        each[:-1] for each in whole[:4]
    ] * 3
    picks = np.random.default_rng(0).integers(len(replies), size=(48, rollout.max_turns))
    said = [[as_reply(replies[pick], rollout.max_reply_tokens) for pick in row] for row in picks]

    seeds = tiny.seeds(len(picks))
    ids, lengths = (np.array([[turn[n] for turn in row] for row in said]) for n in (0, 1))
    levels, limit = device_collector.training_levels(seeds), dialogue.context_tokens
    played = jax.device_get(replay(dialogue, levels, seeds, ids, lengths, limit))
    expected = tiny.judged(device_collector, played)
    assert (played.cut_off & (played.effective_moves > 0)).any() != strict
    assert (played.effective_moves < (played.actions >= 0).sum(axis=-1)).any()

    def generate(prompts, turn, is_summary):
        return {index: said[index][turn] for index in prompts}

    with hosted(device_collector, "train.batch_size=48") as collector:
        played = collector.player_of(lambda _: generate)(collector.training_levels(seeds), seeds)
    judged = add_rewards(collector.config, played)
    assert_alike(expected.trajectory, judged.trajectory)
    assert_same_figures(expected, judged)


@pytest.mark.full
def test_greedy_validation_is_the_same_in_process_and_over_http():
    device_collector = tiny.variant(tiny.constrained_collector(), "val.episodes=20")
    policy = tiny.policy(device_collector)
    expected = validated(device_collector, device_collector.validation_player(policy))
    assert expected.rewards.format.any()
    with hosted(device_collector) as collector, servers.serving("sokoban") as url:
        player = collector.validation_player(policy)
        assert_alike(expected, validated(collector, player))

        tasks = TaskSampler(tiny.variant(collector, f"host.url={url}").config).validation_tasks()
        assert {task.name for task in tasks} == {"remote"}
        played = player(tasks, episode_seeds(0, Phase.EVALUATION, 0, 20))
        assert_alike(expected, add_rewards(collector.config, played).trajectory)


@pytest.mark.full
@pytest.mark.parametrize(
    "overrides",
    [
        ("rollout.constrained=true", "env.min_solution_steps=[1,2]", "rollout.episodes_at_once=4"),
        ("rollout.constrained=true", "harness.name=no_concat", "harness.window=1"),
        ("rollout.constrained=true", *tiny.COMPACT),
        ("env.render_mode=text", "rollout.share_prefix=false", "rollout.max_context_tokens=330"),
        ("rollout.constrained=true", "mesh.data=2", "mesh.fsdp=2", "mesh.tp=2"),
    ],
    ids=["wins, in chunks", "window", "compact", "cut off, context limit", "eight devices"],
)
def test_sampled_episodes_are_the_same(overrides):
    device_collector, seeds = tiny.collector(*overrides), tiny.seeds(16)
    policy = tiny.policy(device_collector)
    played = device_collector.play(policy, device_collector.training_levels(seeds), seeds)
    expected = tiny.judged(device_collector, played)
    with hosted(device_collector) as collector:
        tasks = collector.training_levels(seeds)
        assert [task.seed for task in tasks] == list(map(as_seed, seeds))
        judged = add_rewards(collector.config, collector.rollout(policy, tasks, seeds))
        assert_alike(expected.trajectory, judged.trajectory)
        assert_same_figures(expected, judged)


@pytest.mark.full
def test_episodes_on_one_slippery_map_slip_as_on_the_device():
    keys = "env.desc=[SFF,FHF,FFG]", "env.is_slippery=true", "val.episodes=16", "mesh.data=1"
    device_collector = DeviceCollector.prepare(
        tiny.config(*keys, recipe="frozenlake"), tiny.model()
    )
    expected = validated(device_collector, device_collector.scripted_player("solver"))
    assert len(set(expected.stop)) > 1
    with hosted(device_collector) as collector:
        assert_alike(expected, validated(collector, collector.scripted_player("solver")))


@pytest.mark.parametrize("harness", [(), pytest.param(tiny.COMPACT, marks=pytest.mark.full)])
def test_the_cold_starts_demonstrations_are_the_same(harness):
    device_collector = tiny.variant(tiny.constrained_collector(*harness), "cold_start.batch_size=4")
    expected = demonstrations(device_collector.config, device_collector, 0)
    assert expected.rewards.unplayed_turns.any()
    assert expected.rewards.transition_modeling.any()
    assert not harness or expected.summary.length.any()
    with hosted(device_collector) as collector:
        collector.check_demonstrations()
        assert_alike(expected, demonstrations(collector.config, collector, 0))
