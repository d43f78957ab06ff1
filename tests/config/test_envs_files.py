"""VAGEN's `envs:` files, and the tasks that they give."""

from collections import Counter

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import tiny, toys
from vagen_jax.collectors.tasks import TaskSampler
from vagen_jax.config.data import EnvEntry
from vagen_jax.config.resolve import resolve
from vagen_jax.config.yaml_files import write_yaml
from vagen_jax.errors import InputError
from vagen_jax.runs.identity import changes

MIXED = """
envs:
  - name: Sokoban
    n_envs: 10000
    data_source: boxes
    seed: [1, 10000, 1]
    max_turns: 5
    response_length_per_turn: 512
    config:
      render_mode: text
      dim_room: [7, 7]
      state_reward:
        state_estimation: {enable: true, reward: 0.006}
        transition_prediction: {enable: false, reward: 0.006}
        scorer: exact
        score_base: 0.625
  - name: RemoteEnv
    n_envs: 2
    seed_list: [8, 9, 10]
    config:
      base_urls: ["http://127.0.0.1:1"]
      token: sesame
"""


@pytest.fixture
def file(tmp_path):
    def write(content, name="envs.yaml"):
        text = content if isinstance(content, str) else yaml.safe_dump({"envs": content})
        (tmp_path / name).write_bytes(("\ufeff" + text.replace("\n", "\r\n")).encode())
        return tmp_path / name

    return write


def test_a_file_sets_what_it_asks_for_and_typed_keys_go_over_it(file):
    config = tiny.config(f"data.val={file(MIXED)}", "rollout.max_reply_tokens=99")
    limits = config.rollout.max_turns, config.rollout.max_reply_tokens, config.val.episodes
    assert limits == (5, 99, 10002)
    paid = config.judge.state_estimation_reward, config.judge.transition_modeling_reward
    assert (*paid, config.judge.score_base) == (0.006, 0, 0.625)

    first, *_, second_last, last = TaskSampler(config).validation_tasks()
    assert (first.name, first.source, first.max_turns) == ("sokoban", "boxes", 5)
    assert [first.config[key] for key in ("dim_room", "split", "format_reward")] == [
        [7, 7],
        "val",
        0.03,
    ]
    assert (second_last.seed, last.seed, last.max_turns, last.config["token"]) == (
        8,
        9,
        1,
        "sesame",
    )


def test_a_typed_limit_can_raise_an_entrys_and_a_validation_file_lowers_none_of_trainings(file):
    path = file([{"name": "Sokoban", "n_envs": 1, "response_length_per_turn": 20}])
    typed = tiny.config(f"data.train={path}", "rollout.max_turns=5", "rollout.max_reply_tokens=99")
    [task] = TaskSampler(typed).training_tasks(tiny.seeds(1))
    assert (task.max_turns, task.max_reply_tokens) == (5, 99)
    assert tiny.config(f"data.val={path}").rollout == tiny.config().rollout


def test_a_server_may_move_but_its_address_may_hold_no_password(file):
    def config(url, scene=1):
        entry = {"name": "RemoteEnv", "n_envs": 1, "config": {"base_urls": url, "scene": scene}}
        return tiny.config(f"data.train={file([entry])}")

    assert not changes(config("http://127.0.0.1:1"), config("http://127.0.0.1:2"))
    assert changes(config("http://127.0.0.1:1"), config("http://127.0.0.1:1", scene=2))
    with pytest.raises(InputError, match="no password") as refusal:
        config("http://me:sesame@127.0.0.1:1")
    assert "sesame" not in str(refusal.value)


def test_the_resolved_config_alone_gives_the_same_run_and_holds_no_key(file):
    config = tiny.config(f"data.train={file(MIXED)}")
    stored = write_yaml(config.model_dump(mode="json"))
    file("")
    assert "sesame" not in stored
    assert resolve(str(file(stored, "config.yaml")))[0].model_dump() == config.model_dump()


@settings(max_examples=50)
@given(st.integers(0, 50), st.integers(0, 9), st.integers(1, 3), st.integers(1, 30))
def test_the_third_number_limits_uses_and_is_no_stride(low, span, uses, count):
    keys = {"name": "x", "n_envs": count, "seed": [low, low + span, uses]}
    if (span + 1) * uses < count:
        with pytest.raises(InputError, match="fewer than n_envs"):
            EnvEntry.parse(keys)
        return
    drawn = Counter(EnvEntry.parse(keys).seeds("salt"))
    assert drawn.total() == count
    assert set(drawn) <= set(range(low, low + span + 1))
    assert max(drawn.values()) <= uses


def test_a_range_includes_both_ends_and_one_number_only_salts():
    def seeds(seed, salt="salt"):
        return EnvEntry.parse({"name": "x", "n_envs": 200, "seed": seed}).seeds(salt)

    assert set(seeds([3, 5])) == {3, 4, 5}
    assert seeds(7) == seeds([7]) != seeds([8])
    assert seeds(7) != seeds(7, "another")
    assert 2**30 < max(seeds(7)) < 2**31


def test_a_group_shares_a_row_and_a_batch_repeats_none_while_it_has_others(file):
    entries = [{"name": toys.GALLERY, "n_envs": 4, "seed": [n, n + 3, 1]} for n in (0, 4)]
    curriculum = TaskSampler(tiny.config(f"data.train={file(entries)}", "val.episodes=4"))
    batches = [tiny.seeds(64, step)[::8].repeat(8, axis=0) for step in range(2)]
    first, second = ([task.seed for task in curriculum.training_tasks(each)] for each in batches)
    assert first == [seed for seed in first[::8] for _ in range(8)] != second
    assert set(first) == set(range(8))
    assert min(task.seed for task in curriculum.validation_tasks()) == 8


def test_tasks_that_both_splits_hold_are_found(file):
    train, val = (
        file([{"name": toys.GALLERY, "n_envs": 31, "seed": [low, low + 30, 1]}], f"{low}.yaml")
        for low in (0, 30)
    )
    curriculum = TaskSampler(tiny.config(f"data.train={train}", f"data.val={val}"))
    assert curriculum.shares_tasks()
    assert not TaskSampler(tiny.config(f"data.train={train}")).shares_tasks()
    assert not TaskSampler(tiny.config(recipe="svg")).shares_tasks()
    assert TaskSampler(tiny.config("env.config.split=val", recipe="svg")).shares_tasks()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("seed: 3", "should hold a list of environments"),
        (["Sokoban"], "entry 1: should be a group of keys"),
        ([{"name": "Sokoban"}], "entry 1: n_envs: a value is missing"),
        ([{"name": "Sokobam", "n_envs": 1}], "did you mean 'sokoban'"),
        ([{"name": "Sokoban", "n_envs": 1, "max_turn": 2}], "did you mean 'max_turns'"),
        ([{"name": "Sokoban", "n_envs": 1, "config": {"num_box": 2}}], "'config.num_boxes'"),
        ([{"name": "Sokoban", "n_envs": 1, "seed": [5, 4]}], r"\[low, high\]"),
        ([{"name": "Sokoban", "n_envs": 2, "seed_list": [1]}], "fewer than n_envs"),
        ([{"name": "Sokoban", "n_envs": 10**9}], "n_envs: should be less"),
        ([{"name": "Sokoban", "n_envs": 1, "seed_list": list(range(9900))}], "limit of 10000"),
        ([{"name": "Sokoban", "n_envs": 1, "config": {"state_reward": {"scorr": 1}}}], "'scorer'"),
    ],
)
def test_bad_files(file, content, message):
    with pytest.raises(InputError, match=message):
        tiny.config(f"data.train={file(content)}")


@pytest.mark.parametrize("slip", ["dim_room: [7, 99]", "dim_rom: [7, 7]"])
def test_a_slip_in_an_entrys_config_is_reported_with_its_file_and_line(file, slip):
    path = file(MIXED.replace("dim_room: [7, 7]", slip))
    with pytest.raises(InputError, match=r"envs\.yaml, line 11, entry 1: .*config\.dim_ro"):
        tiny.config(f"data.val={path}")


def test_an_empty_name_is_reported_with_its_line(file):
    with pytest.raises(InputError, match=r"line 3: env\.name: a value is missing"):
        resolve(str(file("seed: 1\nenv:\n  name:\n")))


def test_alfworlds_games_are_pinned_unless_the_run_chose_them(file, tmp_path, monkeypatch):
    monkeypatch.setenv("ALFWORLD_DATA", str(tmp_path))
    for entries in (file([{"name": "alfworld", "n_envs": 4}]), "[{name: alfworld, n_envs: 4}]"):
        chosen = "env.config.games=official", f"data.train={entries}"
        assert resolve("alfworld_rlvmr", "cpu", chosen)[0].envs[0].config["games"] == "official"
        assert tiny.config(f"data.train={entries}").envs[0].config["games"] == "generated"
