"""Our Sokoban gives the same episodes under both drivers, in this process and over HTTP."""

from contextlib import closing

import jax
import numpy as np
import pytest

from tests import servers, tiny
from vagen_jax.jobs.curriculum import Curriculum
from vagen_jax.jobs.device_job import DeviceJob
from vagen_jax.jobs.host_job import HostJob
from vagen_jax.jobs.validation import Validation
from vagen_jax.rewards.judging import judge
from vagen_jax.rollout.keys import Phase, as_seed, episode_seeds
from vagen_jax.training.cold_start import demonstrations


def hosted(device_job, *overrides):
    config = tiny.variant(device_job, "host.enabled=true", *overrides).config
    return closing(HostJob.prepare(config, tiny.model()))


def rows(job, trajectory):
    """Each episode's conversations, whole."""
    prefix, width = list(job.dialogue.prefix_of(trajectory)), job.dialogue.row_width(trajectory)
    ids, turns = (a.reshape(len(a), -1, width) for a in (trajectory.ids, trajectory.turn))
    return [
        [prefix + list(row[used >= 0]) for row, used in zip(*episode, strict=True) if used[0] >= 0]
        for episode in zip(ids, turns, strict=True)
    ]


def assert_alike(device_job, on_device, host_job, on_host):
    assert rows(host_job, on_host) == rows(device_job, on_device)
    for name in ("stop", "format_valid", "cut_off", "spans", "tag", "advantage_mask", "loss_mask"):
        np.testing.assert_array_equal(getattr(on_host, name), getattr(on_device, name), name)
    np.testing.assert_array_equal(on_host.effective_moves > 0, on_device.effective_moves > 0)
    np.testing.assert_array_equal(*(same_states(each) for each in (on_host, on_device)))
    for ours, theirs in zip(*map(numbers, (on_host, on_device)), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


def numbers(trajectory):
    return jax.tree.leaves((trajectory.generated, trajectory.rewards))


def same_states(trajectory):
    seen = trajectory.fingerprints[:, :-1][trajectory.played]
    return (seen[:, None] == seen).all(axis=-1)


@pytest.mark.full
def test_greedy_validation_is_the_same_in_process_and_over_http():
    device_job = tiny.variant(tiny.constrained_job(), "val.episodes=20")
    policy = tiny.policy(device_job)
    expected = Validation(device_job).play(device_job.validation_player(policy)).trajectory
    assert expected.rewards.format.any()
    with hosted(device_job) as job, servers.serving("sokoban") as url:
        player = job.validation_player(policy)
        assert_alike(device_job, expected, job, Validation(job).play(player).trajectory)

        tasks = Curriculum(tiny.variant(job, f"host.url={url}").config).validation_tasks()
        assert {task.name for task in tasks} == {"remote"}
        played, episodes, _ = player(tasks, episode_seeds(0, Phase.EVALUATION, 0, 20))
        judged = judge(job.config, job.dialogue, played, episodes=episodes)
        assert_alike(device_job, expected, job, judged.trajectory)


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
    ids=["wins, in shifts", "window", "compact", "cut off, context limit", "eight devices"],
)
def test_sampled_episodes_are_the_same(overrides):
    device_job, seeds = tiny.job(*overrides), tiny.seeds(16)
    policy = tiny.policy(device_job)
    played = device_job.play(policy, device_job.training_levels(seeds), seeds)
    expected = judge(device_job.config, device_job.dialogue, played).trajectory
    with hosted(device_job) as job:
        tasks = job.training_levels(seeds)
        assert [task.seed for task in tasks] == list(map(as_seed, seeds))
        played, episodes, _ = job.roll_out(policy, tasks, seeds)
        judged = judge(job.config, job.dialogue, played, episodes=episodes)
        assert_alike(device_job, expected, job, judged.trajectory)


@pytest.mark.full
def test_episodes_on_one_slippery_map_slip_as_on_the_device():
    keys = "env.desc=[SFF,FHF,FFG]", "env.is_slippery=true", "val.episodes=16", "mesh.data=1"
    device_job = DeviceJob.prepare(tiny.config(*keys, recipe="frozenlake"), tiny.model())
    expected = Validation(device_job).play(device_job.scripted_player("solver")).trajectory
    assert len(set(expected.stop)) > 1
    with hosted(device_job) as job:
        played = Validation(job).play(job.scripted_player("solver")).trajectory
        assert_alike(device_job, expected, job, played)


def test_the_cold_starts_lessons_are_the_same():
    device_job = tiny.variant(tiny.constrained_job(), "cold_start.batch_size=4")
    expected = demonstrations(device_job, 0)
    assert expected.rewards.unplayed_turns.any()
    assert expected.rewards.transition_modeling.any()
    with hosted(device_job) as job:
        job.check_demonstrations()
        assert_alike(device_job, expected, job, demonstrations(job, 0))
