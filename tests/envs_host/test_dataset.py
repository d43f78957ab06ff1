"""Files of questions, as people save them."""

import asyncio
import base64
import io
import json
import subprocess
import sys
from collections import Counter
from contextlib import closing
from pathlib import Path

import datasets
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests import tiny
from tests.commands import run
from vagen_jax import load_config
from vagen_jax.collectors.epochs import row_at
from vagen_jax.collectors.host import HostCollector
from vagen_jax.envs_host.dataset import scoring
from vagen_jax.envs_host.dataset.env import DatasetEnv
from vagen_jax.errors import InputError
from vagen_jax.rollout.sampling.keys import Phase

RED = Image.new("RGB", (30, 20), "red")
RED.save(_file := io.BytesIO(), "PNG")
PNG = _file.getvalue()
ASKED = "<image>Which colour?"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    RED.save(tmp_path / "data/red.png")
    return tmp_path / "data"


def jsonl(file, rows, encoding="utf-8", end="\n"):
    lines = (row if isinstance(row, str) else json.dumps(row, ensure_ascii=False) for row in rows)
    file.write_bytes("".join(line + end for line in lines).encode(encoding))
    return str(file)


def sums(count):
    return [{"question": f"{n} + 1", "answer": n + 1} for n in range(count)]


def opened(path, seed=0, **config):
    env = DatasetEnv({"path": str(path), **config})
    return env, *asyncio.run(env.reset(seed))


def reward(env, reply, **options):
    return asyncio.run(env.step(reply, **options))[1]


def asked(path, split, **config):
    size = opened(path, split=split, **config)[2]["split_size"]
    return [opened(path, seed, split=split, **config)[1].text for seed in range(size)]


def user(content):
    return [{"role": "user", "content": content}]


TEXT = {"type": "text", "text": "Which colour?"}
LAYOUTS = {
    "verl": {
        "prompt": user(ASKED),
        "images": [{"bytes": PNG, "path": None}],
        "reward_model": {"style": "rule", "ground_truth": "red"},
        "extra_info": {"answer": "not this"},
    },
    "EasyR1": {"problem": ASKED, "images": [RED], "answer": "red"},
    "TRL": {"prompt": user("Which colour?"), "image": RED, "solution": "<answer> red </answer>"},
    "TRL, in parts": {"prompt": user([{"type": "image"}, TEXT]), "images": [RED], "answer": "red"},
    "JSON in text": {
        "prompt": json.dumps(user(ASKED)),
        "images": [RED],
        "reward_model": json.dumps({"style": "rule", "ground_truth": "red"}),
    },
    "bytes": {"question": "Which colour?", "image": PNG, "answers": ["crimson", "red"]},
    "a path": {"problem": ASKED, "images": ["red.png"], "answer": "red"},
    "a data URL": {
        "messages": [
            *user(
                [{"type": "image", "image": f"data:;base64,{base64.b64encode(PNG).decode()}"}, TEXT]
            ),
            {"role": "assistant", "content": [{"type": "text", "text": "red"}]},
        ]
    },
}


@pytest.mark.parametrize(
    ("layout", "stored"),
    [
        *((layout, stored) for layout in LAYOUTS for stored in ("parquet", "saved")),
        *((layout, stored) for layout in ("a path", "a data URL") for stored in ("jsonl", "json")),
    ],
)
def test_each_layout_shows_its_picture_and_knows_its_answer(layout, stored, folder):
    rows, path = [LAYOUTS[layout]], folder / f"rows.{stored}"
    if stored == "parquet":
        datasets.Dataset.from_list(rows).to_parquet(path)
    elif stored == "saved":
        datasets.Dataset.from_list(rows).save_to_disk(path := folder)
    else:
        path.write_text(json.dumps(rows[0]) if stored == "jsonl" else json.dumps(rows, indent=1))
    env, observation, _ = opened(path, val_path=str(path))
    assert observation.messages == (("user", ASKED),)
    np.testing.assert_array_equal(observation.images, [RED])
    assert [reward(env, reply) for reply in ("Red.", "blue", "<answer>red</answer>")] == [1, 0, 1]


def test_a_folder_of_pictures_by_class_has_the_classes_as_answers(folder):
    for name in ("red", "blue"):
        (folder / "set/train" / name).mkdir(parents=True)
        Image.new("RGB", (9, 9), name).save(folder / "set/train" / name / "1.png")
    env, observation, _ = opened(folder / "set", prompt_key="label", val_path=str(folder / "set"))
    assert (observation.images[0][0, 0].tolist(), reward(env, "blue")) == ([0, 0, 255], 1)


@pytest.mark.parametrize(("encoding", "end"), [("utf-8-sig", "\r\n"), ("utf-16", "\n\n")])
def test_values_stay_as_they_were_written(encoding, end, folder):
    answers = ["2024-01-01", "007", 1, 2.5, "é\u2028"]
    rows = [{"question": "Q\u2028?", "answer": each} for each in answers]
    path = jsonl(folder / "rows.jsonl", rows, encoding, end)
    for seed, answer in enumerate(answers):
        env, *_ = opened(path, seed, val_path=path)
        assert asyncio.run(env.expert_reply()) == f"<answer>{answer}</answer>"


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ('{"question": "a",', "not valid JSON"),
        ("[1]", "should be a JSON object"),
        ({"text": "a", "answer": 1}, "no question; .* env.config.prompt_key to one of: text"),
        ({"question": "a"}, "no answer"),
        ({"question": 5, "answer": 1}, "should be text or a list of messages"),
        (
            {"question": "<image><image>", "image": "red.png", "answer": 1},
            "2 <image> markers and 1",
        ),
        ({"question": "<image>", "answer": 1}, "1 <image> markers and 0"),
        ({"question": "a", "image": "blue.png", "answer": 1}, "there is no picture"),
        ({"question": "a", "image": "http://localhost/a.png", "answer": 1}, "none is fetched"),
        ({"question": "a", "img": "red.png", "answer": 1}, "column img seems to hold a picture"),
        ({"question": "<video>", "videos": ["a.mp4"], "answer": 1}, "it has a video"),
        ({"question": "a", "answer": float("nan")}, "no answer"),
        ({"prompt": user("a") * 2, "answer": 1}, "should take turns"),
    ],
)
def test_a_bad_row_is_named_at_start_up(row, cause, folder):
    with pytest.raises(InputError, match=f"rows.jsonl, row 4: .*{cause}"):
        opened(jsonl(folder / "rows.jsonl", [*sums(2), "", row, *sums(9)]))


def test_bad_files(folder):
    datasets.Dataset.from_list([*sums(2), {"question": None, "answer": 1}]).to_parquet("a.parquet")
    (folder / "b.parquet").write_text("PAR1")
    jsonl(folder / "c.jsonl", [*sums(1), {"question": "é", "answer": 1}], "latin-1")
    jsonl(folder / "d.jsonl", [{"question": "a", "image": "d.jsonl", "answer": 1}])
    for path, cause in [
        ("a.parquet", "a.parquet, row 3: it has no question"),
        ("data/b.parquet", "cannot load data/b.parquet"),
        ("data/c.jsonl", "row 2: it is not UTF-8"),
        ("data/d.jsonl", "row 1: cannot read an image"),
        ("data/absent.jsonl", "there is no file or folder"),
        ("data/red.png", "should end in one of"),
        (jsonl(folder / "e.jsonl", []), "has no rows"),
    ]:
        with pytest.raises(InputError, match=cause):
            opened(path, val_path=path)


def test_a_tenth_is_held_out_and_copies_of_a_question_stay_together(folder):
    path = jsonl(folder / "rows.jsonl", sums(50) * 2)
    train, val = asked(path, "train"), asked(path, "val")
    assert (len(val), set(val) & set(train)) == (10, set())
    assert Counter(train + val) == Counter(row["question"] for row in sums(50) * 2)
    assert asked(path, "val", instruction="Go.") == [f"{text}\nGo." for text in val]
    jsonl(folder / "rows.jsonl", sums(20))
    assert len(asked(path, "train")) == 18


def test_a_folder_has_its_splits_in_its_file_names(folder):
    jsonl(folder / "train.jsonl", sums(3))
    datasets.Dataset.from_list(sums(5)[3:]).to_parquet(folder / "test-00000-of-00001.parquet")
    assert (len(asked(folder, "train")), asked(folder, "val")) == (3, ["3 + 1", "4 + 1"])
    assert len(asked(f"{folder}@test", "train", val_path=f"{folder}@train")) == 2


@pytest.mark.parametrize(
    ("train", "val"),
    [
        ("train", "train_val"),
        ("a_train_b_train", "a_train_b_test"),
        ("data", "test"),
        ("training", "eval"),
    ],
)
def test_a_file_belongs_to_one_split(train, val, folder):
    jsonl(folder / f"{train}.jsonl", sums(3))
    jsonl(folder / f"{val}.jsonl", sums(5)[3:])
    (folder / "train_example.json").write_text("{}")
    assert (len(asked(folder, "train")), asked(folder, "val")) == (3, ["3 + 1", "4 + 1"])


def test_held_out_rows_are_never_trained_on_in_silence(folder):
    test = jsonl(folder / "test.jsonl", sums(5))
    with pytest.raises(InputError, match="no split train"):
        opened(folder)
    train, other = jsonl(folder / "a.jsonl", sums(2)), jsonl(folder / "b.jsonl", sums(9)[5:])
    assert len(asked(folder, "train", val_path=other)) == 2
    assert "2 of the held-out questions" in opened(train, val_path=test)[2]["about"]
    with pytest.raises(InputError, match="PATH@SPLIT"):
        load_config("dataset", f"env.config.path={train}", "env.config.split=train")


@pytest.mark.slow
def test_a_run_does_not_resume_on_a_file_that_has_changed(folder, capsys):
    keys = "mesh.data=1", "train.batch_size=8", "train.steps=0", "rollout.max_reply_tokens=2"
    command = "train", "--config", "dataset", "--run-dir", "run", "env.config.path=a.jsonl", *keys
    jsonl(file := Path("a.jsonl"), sums(20))
    assert run(*command) == run(*command) == 0
    jsonl(file, sums(21))
    assert run(*command) == run("train", "--config", "run/config.yaml", "--run-dir", "run") == 2
    assert "env.config.digest" in capsys.readouterr().err


def test_a_list_of_numbers_is_one_answer(folder):
    path = jsonl(folder / "rows.jsonl", [{"question": "Where?", "answer": [10, 20]}])
    env, *_ = opened(path, val_path=path)
    assert [reward(env, reply) for reply in ("[10,20]", "20")] == [1, 0]


@pytest.mark.parametrize(
    ("reply", "answer", "is_right"),
    [
        ("\\boxed{10^{-5}}", 1e-5, True),
        ("on", "no", False),
        ("<answer>It is just 5</answer>", 5, True),
    ],
)
def test_math_reads_small_numbers_words_and_sentences(reply, answer, is_right):
    assert scoring.matches_in_value(reply, [answer]) == is_right


@given(st.integers(1, 300), st.integers(0, 9))
def test_an_epoch_has_every_row_once(size, epoch):
    assert sorted(row_at(epoch * size + n, size, 5) for n in range(size)) == list(range(size))


def test_training_goes_through_epochs_from_any_step_and_validation_through_every_row(folder):
    path, val = jsonl(folder / "a.jsonl", sums(10)), jsonl(folder / "b.jsonl", sums(310)[10:])

    def played(steps, *keys):
        keys = f"env.config.path={path}", f"env.config.val_path={val}", "mesh.data=1", *keys
        with closing(HostCollector.prepare(load_config("dataset", *keys), tiny.model())) as own:
            batches = [own.collect(own.demonstrate, Phase.TRAINING, step, 8, 2) for step in steps]
            rows = [task.seed for task in own.validation_levels().levels]
        assert all(batch.trajectory.success.all() for batch in batches)
        return [episode.turns[0].observation for batch in batches for episode in batch], rows

    texts, held_out = played(range(1, 6))
    assert held_out == list(range(300))
    assert texts[::2] == texts[1::2]
    assert len(set(texts[:20])) == len(set(texts[20:])) == 10
    assert texts[:20] != texts[20:]
    assert played([4, 5], "val.episodes=3") == (texts[24:], [0, 100, 200])
    assert played([1], "seed=1")[0] != texts[:8]


@pytest.mark.parametrize(
    ("reply", "answer", "is_right"),
    [
        (" New  York.", "new york", True),
        ("So \\boxed{\\frac{1}{2}} it is", "\\frac{1}{2}", True),
        ("<answer>3</answer> no, <answer>4</answer>", "3", False),
        ("<think><answer>3</answer></think>4", "3", False),
        ("3 or 4", "3", False),
        ("Six and six.\n#### 12", "Twice six.\n#### 12", True),
        ("3.0", 3, True),
        ("7", "007", False),
        ("nan", 3, False),
        ("1000", "So.\n#### 1,000", True),
        ("5.0", "5", True),
        ("50", "5.0", False),
        ("0.00001", 1e-5, True),
        ("\\boxed{\\text{B}}", "B", True),
        ("[1,2]", "[1, 2]", True),
        ("12", "1, 2", False),
        ("<think>maybe \\boxed{3}, or", "3", False),
    ],
)
def test_exact_matches(reply, answer, is_right):
    assert scoring.matches_exactly(reply, [answer]) == is_right


def test_a_reply_that_was_cut_off_needs_a_marked_answer(folder):
    env, *_ = opened(path := jsonl(folder / "rows.jsonl", sums(1)), val_path=path)
    assert [reward(env, reply, cut_off=True) for reply in ("1", "\\boxed{1} since")] == [0, 1]
    assert reward(env, "#### 1", cut_off=True) == 0


def test_math_verify_compares_values_and_survives_an_answer_that_hangs_it(folder, monkeypatch):
    path = jsonl(folder / "rows.jsonl", [{"question": "Half?", "answer": "\\frac{\\pi}{2}"}])
    env, *_ = opened(path, val_path=path, reward="math")
    assert reward(env, "<answer>0.5\\pi</answer>") == 1
    with monkeypatch.context() as patch:
        patch.setattr(scoring, "_MATH_SECONDS", 0.5)
        assert reward(env, "\\boxed{9^{9^{9^{9}}}}") == 0
    assert [reward(env, reply) for reply in ("It is $\\pi/2$.", "\\boxed{\\pi}")] == [1, 0]


def test_a_users_reward_is_given_the_reply_and_the_row(folder):
    path = jsonl(folder / "rows.jsonl", [{"question": "a", "weight": 0.25}, {"question": "b"}])
    config = {"val_path": path, "reward": "tests.toy_tools:length_reward"}
    env, *_ = opened(path, **config)
    assert [asyncio.run(env.step(text))[1:4:2] for text in ("ab", "abcd")] == [
        (0.5, {"success": False, "actions": ["ab"]}),
        (1.0, {"success": True, "actions": ["abcd"]}),
    ]
    with pytest.raises(RuntimeError, match="row 2: KeyError: 'weight'"):
        reward(opened(path, 1, **config)[0], "ab")


_PEAK = """
import asyncio, sys
from vagen_jax.envs_host.dataset.env import DatasetEnv
for seed in range(0, 10**6, 997):
    asyncio.run(DatasetEnv({"path": sys.argv[1]}).reset(seed))
print(dict(line.split()[:2] for line in open("/proc/self/status") if "kB" in line)["RssAnon:"])
"""


@pytest.mark.full
def test_a_million_rows_need_no_more_memory_than_a_thousand(folder, monkeypatch):
    monkeypatch.setenv("HF_DATASETS_CACHE", str(folder / "cache"))

    def kilobytes(count):
        rows = ({"question": f"{n} + 1 " + "word " * 40, "answer": n + 1} for n in range(count))
        command = [sys.executable, "-c", _PEAK, jsonl(folder / f"{count}.jsonl", rows)]
        return int(subprocess.run(command, check=True, capture_output=True).stdout)

    few, many = kilobytes(10**3), kilobytes(10**6)
    print(few, many)
    assert many < few + 20_000
