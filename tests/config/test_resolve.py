import json
import re
import runpy

import pytest

from tests.commands import ROOT
from vagen_jax.config.presets import Hardware
from vagen_jax.config.resolve import resolve, shipped
from vagen_jax.config.schema import Config
from vagen_jax.config.yaml_files import read_keys, read_override, write_yaml
from vagen_jax.errors import InputError
from vagen_jax.rollout.formats import format_named
from vagen_jax.runs.identity import changes

TEXT = "seed: 3\ntrain:\n  learning_rate: 1e-6  # slow\n  steps: 1e3\nenv:\n  name: Sokoban\n"


def from_file(tmp_path, content, *overrides):
    file = tmp_path / "mine.yaml"
    file.write_bytes(content.encode() if isinstance(content, str) else content)
    return resolve(str(file), "auto", overrides)[0]


@pytest.mark.parametrize(
    "content",
    [
        TEXT,
        "\ufeff" + TEXT.replace("\n", "\r\n\r\n"),
        TEXT.encode("utf-16"),
        TEXT.encode("utf-16-le"),
        TEXT.encode("utf-16-be"),
        "---\n" + TEXT + "val:\n  # episodes: 8\n",
        "seed: 3\ntrain.learning_rate: 1.0E-6\ntrain.steps: 1_000\n",
        "seed: 003\ntrain: {learning_rate: 1e-6, steps: 01000}\nval: {}\npresets:\n",
        "Seed: 3\nTRAIN:\n  Learning_Rate: 1e-6\n  Steps: 1000\nEnv: {Name: Sokoban}\n",
    ],
    ids=[
        "plain",
        "BOM and CRLF",
        "UTF-16",
        "UTF-16LE without a BOM",
        "UTF-16BE without a BOM",
        "empty heading",
        "dotted keys",
        "padded numbers",
        "capitals",
    ],
)
def test_files_as_people_save_them(tmp_path, content):
    config = from_file(tmp_path, content)
    assert (config.seed, config.train.learning_rate, config.train.steps) == (3, 1e-6, 1000)
    assert config.env.name == "sokoban"


def test_choices_may_be_in_capitals_and_other_text_keeps_them(tmp_path):
    text = "algorithm.estimator: Masked_GAE\nharness.name: No_Concat\nwandb.project: Mine\n"
    config = from_file(tmp_path, text)
    assert (config.algorithm.estimator, config.harness.name) == ("masked_gae", "no_concat")
    assert config.wandb.project == "Mine"


def test_overrides_are_typed_like_yaml_and_other_text_stays_text():
    overrides = [
        "train.learning_rate=1e-6",
        "env.dim_room=[7, 8]",
        "env.action_sep=|",
        "judge.kind=none",
    ]
    overrides += [
        "env.min_solution_steps=null",
        "rollout.constrained=true",
        "wandb.project=a: b #c",
    ]
    config, _ = resolve("sokoban", "auto", overrides)
    assert (config.train.learning_rate, config.env.dim_room, config.env.action_sep) == (
        1e-6,
        (7, 8),
        "|",
    )
    assert (config.judge.kind, config.env.min_solution_steps) == ("none", None)
    assert (config.rollout.constrained, config.wandb.project) == (True, "a: b #c")


SPELLINGS = {
    "no": False,
    "on": True,
    "y": "y",
    "n": "n",
    "010": 10,
    "0o7": "0o7",
    "1_000": 1000,
    "1e-6": 1e-6,
    ".5e3": 500.0,
    "-.5": "-.5",
}


@pytest.mark.parametrize(("text", "value"), SPELLINGS.items())
def test_a_spelling_means_one_thing_in_files_overrides_and_stored_configs(text, value, tmp_path):
    (file := tmp_path / "mine.yaml").write_text(f"a: {text}")
    for keys in (read_keys(file), read_override(f"a={text}")):
        assert (keys["a"], type(keys["a"])) == (value, type(value))
    file.write_text(write_yaml({"text": text, "value": value}))
    assert read_keys(file) == {"text": text, "value": value}


def test_a_colon_makes_a_number_in_a_file_and_text_in_an_override(tmp_path):
    (file := tmp_path / "mine.yaml").write_text("a: 1:30")
    assert (read_keys(file), read_override("a=1:30")) == ({"a": 90}, {"a": "1:30"})


def test_later_sources_win(tmp_path):
    text = "train: {steps: 1, epochs: 1, save_every: 1}\n"
    text += "presets:\n  cpu:\n    train: {epochs: 2, save_every: 2}"
    train = from_file(tmp_path, text, "train.save_every=3").train
    assert (train.steps, train.epochs, train.save_every) == (1, 2, 3)
    assert train.batch_size == resolve("sokoban")[0].train.batch_size != Config().train.batch_size


@pytest.mark.parametrize(
    ("recipe", "keys", "prompt"),
    [
        ("sokoban", [], "short"),
        ("sokoban", ["rollout.prompt=full"], "full"),
        ("sokoban", ["model.name=some/model"], "full"),
        ("sokoban", ["model.name=some/model", "rollout.prompt=short"], "short"),
        ("smolvlm", [], "short"),
        ("smolvlm_rl", ["rollout.prompt=null"], "full"),
    ],
)
def test_the_prompt_suits_the_model_unless_one_is_chosen(recipe, keys, prompt):
    assert resolve(recipe, "auto", keys)[0].model_dump()["rollout"]["prompt"] == prompt


@pytest.mark.parametrize("recipe", shipped("recipes"))
def test_a_resolved_config_alone_gives_the_same_config(tmp_path, recipe):
    config, _ = resolve(recipe, "auto", ["train.learning_rate=1e-7", "wandb.project='1e5'"])
    assert from_file(tmp_path, write_yaml(config.model_dump(mode="json"))) == config


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("seed: 1\nseed: 2\n", "line 2 repeats the key 'seed'"),
        ("train.steps: 1\ntrain: {steps: 2}\n", "sets 'train.steps' twice"),
        ("train:\n\tsteps: 1\n", "line 2: not valid YAML"),
        ("- 1\n", "should hold keys and values"),
        ("", "should hold keys and values"),
        (b"seed: \xff", "not UTF-8"),
        ("seed: !!python/tuple [1]", "not valid YAML"),
        ("seed: 1\nSeed: 2\n", "sets 'seed' twice"),
        (
            "\r\ntrain:\r\n  steps: 1\r\n  stepz: 2\r\n",
            r"\.yaml, line 4: unknown key 'train.stepz'",
        ),
        (
            "seed: 1\npresets:\n  cpu:\n    val: {every: no}\n",
            r"\.yaml, line 4: val.every: should be",
        ),
        ("seed: 1\nenv:\n  dim_room: [2, 9]\n", r"\.yaml, line 3: env.dim_room"),
        ("version: 3", "reads config version 1"),
        ("#" * 300_000, "limit of 256 KiB"),
        ("a: " + "[" * 5000, "limit of 8 levels"),
        ("a: &a [*a]", "limit of 10000 values"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_bad_files_name_their_fault(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        from_file(tmp_path, content)


def test_the_reference_is_what_the_schema_gives_and_lists_every_key():
    manual = (ROOT / "docs/keys.md").read_text()
    assert manual == runpy.run_path(ROOT / "docs/keys.py")["page"](), "run python docs/keys.py"
    documented = set(re.findall(r"^\| `(.*?)` \|", manual, re.MULTILINE))
    assert documented == set(Config.dotted_keys()) - {"env"}


def test_the_manual_lists_every_recipe():
    listed = re.findall(
        r"^\| `(\w+)` \|", (ROOT / "docs/configuration.md").read_text(), re.MULTILINE
    )
    assert sorted(listed) == sorted(shipped("recipes"))


def test_a_reply_format_is_a_list_of_sections_that_survives_storing(tmp_path):
    listed = "env.prompt_format=[perception, plan, ..., answer]"
    config = resolve("sokoban", "cpu", [listed])[0]
    bodies = {"observation": "box", "reasoning": "go", "answer": "up"}
    written = "<perception>box</perception><plan>go</plan><answer>up</answer>"
    assert format_named(config.prompt_format).write(bodies) == written
    (file := tmp_path / "config.yaml").write_text(json.dumps(config.model_dump(mode="json")))
    assert resolve(str(file))[0].model_dump() == config.model_dump()


@pytest.mark.parametrize(
    "sections",
    ["[]", "[think]", "[answer, action]", "[a, a, answer]", "[A b, answer]", "[3, answer]"],
)
def test_a_bad_list_of_sections_is_refused(sections):
    with pytest.raises(InputError, match="prompt_format"):
        resolve("sokoban", "cpu", [f"env.prompt_format={sections}"])


@pytest.mark.parametrize("version", [1, 2])
def test_a_switch_on_a_stored_config_brings_its_own_defaults(version, tmp_path):
    stored = {"version": 1, "algorithm": {"clip": 0.2}}
    if version == 2:
        stored = resolve("sokoban", "cpu", ["algorithm.importance_cap=null"])[0].model_dump(
            mode="json"
        )
    (file := tmp_path / "config.yaml").write_text(json.dumps(stored))

    def algorithm(*keys):
        return resolve(str(file), "cpu", keys)[0].algorithm

    gspo = algorithm("algorithm.loss=gspo")
    assert (gspo.clip, gspo.clip_high, gspo.loss_mean) == (3e-4, 4e-4, "sequence")
    assert algorithm("train.staleness=1").importance_cap == 2
    assert algorithm("train.staleness=0", "algorithm.loss=ppo") == algorithm()
    assert algorithm().importance_cap is None


def test_one_small_card_gets_7b_in_int8_and_its_earlier_runs_keep_their_preset():
    card = Hardware("gpu", "NVIDIA GeForce RTX 4090", 1, 22 * 2**30)
    config = resolve("sokoban", hardware=card)[0]
    assert (config.preset, config.model.quantize) == ("gpu-24gb", "int8")
    earlier = resolve("sokoban", "gpu-small")[0].with_defaults_of_version_1()
    assert not changes(config.with_defaults_of_version_1(), earlier)
    assert resolve("sokoban", hardware=card._replace(devices=2))[0].preset == "gpu-small"
