"""What the release with config and checkpoint version 1 stored still opens, and means the same.

`fixtures/version_1.tar.xz` was written by commit 8368df2. It holds the run of `COMMAND`, on a
random Qwen2 of width 8, with only its checkpoint of step 2 left, and an evaluation of that run.
The paths in Orbax's `commit_success.txt` were made relative.
"""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import yaml

from tests import real_qwen
from tests.commands import metrics, run, saved
from vagen_jax import load_policy
from vagen_jax.collectors.device import DeviceCollector
from vagen_jax.config.resolve import resolve
from vagen_jax.config.yaml_files import flatten
from vagen_jax.envs_jax import build
from vagen_jax.evaluation import evaluate
from vagen_jax.models.loading.source import open_model
from vagen_jax.models.parameters import named_leaves
from vagen_jax.rollout.text.prompts import system_prompt
from vagen_jax.runs import ownership
from vagen_jax.runs.checkpoints import CheckpointStore
from vagen_jax.runs.folder import RunFolder
from vagen_jax.runs.identity import default_run_folder
from vagen_jax.runs.inherited import inherited_model, with_inherited_defaults
from vagen_jax.training.state import saved_state

KEYS = [
    *("model.name=base", "model.dtype=float32", "env.render_mode=text", "env.size=3"),
    *("env.prompt_format=no_think", "judge.kind=none", "rollout.max_turns=1"),
    *("rollout.max_reply_tokens=14", "rollout.constrained=true", "train.batch_size=8"),
    *("train.minibatch_size=4", "train.microbatch_size=4", "train.learning_rate=1e-2"),
    *("val.episodes=4", "val.detailed_episodes=0", "mesh.data=1", "mesh.fsdp=1"),
    *("runtime.compilation_cache=null", "train.save_every=1", "train.steps=3"),
]
COMMAND = "train", "--config", "frozenlake", "--preset", "gpu", *KEYS
RUN = Path("runs/frozenlake-148c535c")


@pytest.fixture(autouse=True)
def _stored(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).parent / "fixtures/version_1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("folder", [RUN, Path("evaluation")])
def test_a_stored_config_keeps_every_value_and_the_old_meaning_of_new_keys(folder):
    stored = dict(flatten(yaml.safe_load((folder / "config.yaml").read_text())))
    config, _ = resolve(str(folder / "config.yaml"))
    added = {"version": 2, "rollout.prompt": "short", "train.adam_beta2": 0.99}
    added["rollout.merged_tags"] = False
    added |= {f"{group}.max_tokens_field": None for group in ("api", "judge", "teacher")}
    added |= {"judge.extra_body": {}, "teacher.extra_body": {}}
    added |= {"self_imitation.coef": 0, "self_imitation.examples": 2}
    added |= {"algorithm.loss": "ppo", "algorithm.loss_mean": "token", "algorithm.clip_high": None}
    added["algorithm.importance_cap"] = None
    added |= {"filter.dynamic_sampling": False, "filter.max_tries": 4}
    added |= {"train.staleness": 0, "mesh.rollout_devices": 0, "distill.teacher": None}
    added |= {"distill.coef": 1, "distill.top_k": 16}
    added |= {"distill.with_reward": False, "distill.state_as_text": False}
    added["model.quantize"] = None
    added["train.patch_embed_lr_scale"] = 1
    added |= {"host.compile_gymnax": False, "host.max_pixels": None, "host.tool_timeout": 30}
    assert dict(flatten(config.model_dump(mode="json"))) == stored | added


@pytest.mark.parametrize(
    ("recipe", "folder"),
    [
        ("sokoban", "sokoban-5fa406c1"),
        ("frozenlake", "frozenlake-bbcce4b1"),
        ("smolvlm", "frozenlake-05d3b434"),
    ],
)
def test_a_recipe_finds_the_folder_that_it_had(recipe, folder):
    Path("runs", folder).mkdir()
    shutil.copy(RUN / "run.json", Path("runs", folder))
    assert default_run_folder(resolve(recipe)[0]) == Path("runs", folder)


def test_weights_keep_the_reply_format_that_the_recipe_had():
    stored = RunFolder(RUN)
    earlier = resolve("sokoban")[0].with_defaults_of_version_1()
    stored.config_file.write_text(yaml.safe_dump(earlier.model_dump(mode="json")))
    about = stored.read_about() | {"first_config": earlier.model_dump(mode="json") | {"version": 1}}
    stored.about_file.write_text(json.dumps(about))

    def chosen(recipe, *keys):
        config = resolve(recipe, overrides=[f"cold_start.run={RUN}", *keys])[0]
        return with_inherited_defaults(config, RunFolder(Path("new"))).prompt_format

    assert chosen("sokoban") == "wm" != resolve("sokoban")[0].prompt_format
    assert chosen("sokoban", "env.prompt_format=no_think") == "no_think"
    assert chosen("sokoban_rlvmr") == "rlvmr_wm"


@pytest.mark.parametrize("trained", ["wm", "grounding_worldmodeling"])
def test_an_export_keeps_the_reply_format_that_the_recipe_had(trained):
    assert run("export", "--run-dir", RUN, "--out", "model") == 0
    card, prompt = Path("model/README.md"), RunFolder(RUN).read_about()["system_prompt"]
    env = build(resolve("frozenlake", "cpu", [f"env.prompt_format={trained}"])[0].game)
    card.write_text(card.read_text().replace(prompt, system_prompt(env, "short")))
    config, _ = resolve("frozenlake", "cpu", ["model.name=model"])
    assert with_inherited_defaults(config, RunFolder(Path("new"))).prompt_format == trained


def test_the_same_command_finds_its_run_and_goes_on_with_the_old_defaults(capsys, caplog):
    config, before = RunFolder(RUN).read_config(), metrics(RUN)
    assert run(*COMMAND) == 0
    printed = capsys.readouterr().out
    assert "resuming after step 2" in printed
    assert not [record for record in caplog.records if record.name == "absl"]
    for kept in ("rollout.prompt=short", "train.adam_beta2=0.99", "train.weight_decay=0.0"):
        assert kept in printed
    assert list(Path("runs").iterdir()) == [RUN]
    # Only keys that change no result follow today's preset.
    faster = {"train": {"length_buckets": 4}, "model": {"remat": False, "light_remat": True}}
    assert RunFolder(RUN).read_config() == config.changed(**faster)
    assert metrics(RUN)[:3] == before[:3]
    assert metrics(RUN)[3]["train/kl"] > 0
    assert run(*COMMAND) == 0
    assert "has reached step 3" in capsys.readouterr().out

    # The new checkpoint leaves the reference to base_model/, and gives the old one's back.
    assert saved(RUN, "reference").keys() == {"value_head.kernel", "value_head.bias"}
    stored = RunFolder(RUN)
    collector = DeviceCollector.prepare(stored.read_config(), stored.read_model())
    assert collector.dialogue.system_prompt == stored.read_about()["system_prompt"]
    with CheckpointStore(stored.checkpoints) as store:
        written = store.read_arrays(2, "reference", list(store.shapes(2, "reference")))
        for step in (2, 3):
            reference = named_leaves(
                saved_state(collector.config, collector.model, stored, store, step).reference
            )
            assert reference.keys() == written.keys()
            for name, weight in reference.items():
                np.testing.assert_array_equal(weight, written[name])


def test_a_key_that_the_user_sets_is_never_taken_for_an_old_default(capsys):
    for key in ("rollout.prompt=full", "train.adam_beta2=0.999"):
        assert default_run_folder(resolve("frozenlake", "gpu", [*KEYS, key])[0]) != RUN
        assert run(*COMMAND, key, "--run-dir", RUN) == 2
        assert f"holds another config ({key.partition('=')[0]} is" in capsys.readouterr().err


def test_a_new_run_gets_the_new_defaults_even_beside_one_that_asked_for_the_old():
    config, stored = resolve("frozenlake", "gpu", KEYS)[0], RunFolder(RUN)
    as_written_now = {"first_config": stored.read_config().model_dump(mode="json")}
    stored.about_file.write_text(json.dumps(stored.read_about() | as_written_now))
    assert default_run_folder(config) != RUN
    assert with_inherited_defaults(config, RunFolder(default_run_folder(config))) == config
    assert (config.rollout.prompt, config.train.adam_beta2) == ("full", 0.999)


def test_a_run_that_starts_from_its_weights_takes_its_prompt_too():
    for keys, prompt in ([], "short"), (["rollout.prompt=full"], "full"):
        config, _ = resolve("frozenlake", "gpu", [*KEYS, f"cold_start.run={RUN}", *keys])
        assert with_inherited_defaults(config, RunFolder(Path("new"))).rollout.prompt == prompt


@pytest.mark.full
def test_a_stored_run_keeps_its_grammar_and_hands_on_its_resolution(tmp_path):
    keys = [f"model.name={real_qwen.folder()}", "mesh.data=1"]
    config, _ = resolve("sokoban", "cpu-pretrained", keys)
    new = DeviceCollector.prepare(config)
    assert (new.dialogue.frame_tokens, new.dialogue.distribution.grammar.allows_merges) == (
        36,
        True,
    )

    old, model = RunFolder(tmp_path / "old"), open_model(config.model)
    old.path.mkdir()
    ownership.start(old, config.with_defaults_of_version_1(), model, "")
    for folder, more in ((old, []), (RunFolder(tmp_path / "new"), [f"cold_start.run={old}"])):
        config = with_inherited_defaults(
            resolve("sokoban", "cpu-pretrained", keys + more)[0], folder
        )
        dialogue = DeviceCollector.prepare(config, inherited_model(config, folder)).dialogue
        assert (dialogue.frame_tokens, dialogue.distribution.grammar.allows_merges) == (9, False)


def test_a_run_that_starts_from_its_export_takes_its_prompt():
    assert run("export", "--run-dir", RUN, "--out", "model") == 0
    config, _ = resolve("frozenlake", "gpu", [*KEYS, "model.name=model"])
    assert with_inherited_defaults(config, RunFolder(Path("new"))).rollout.prompt == "short"


def test_an_interrupted_evaluation_goes_on_with_the_old_defaults(api, monkeypatch, capsys):
    def interrupt(*_):
        raise KeyboardInterrupt

    command = "evaluate", "--config", "frozenlake", "--preset", "gpu", "--backend", "openai"
    command += "--out", "out", "api.model=m", f"api.base_url={api.url}", "judge.kind=none"
    command += "val.episodes=2", "rollout.max_turns=1"
    old = "rollout.prompt=short", "rollout.merged_tags=false", "train.adam_beta2=0.99"
    old += "host.max_pixels=null", "host.compile_gymnax=false", "algorithm.importance_cap=null"
    with monkeypatch.context() as patch:
        patch.setattr(evaluate, "_write", interrupt)
        assert run(*command, *old, "train.weight_decay=0", "cold_start.learning_rate=2e-3") == 130
    assert run(*command) == 0
    assert "resuming with 2 of 2" in capsys.readouterr().out
    assert "prompt: short" in Path("out/config.yaml").read_text()


@pytest.mark.full
def test_it_exports_loads_and_evaluates():
    assert run("export", "--run-dir", RUN, "--out", "model", "--dtype", "float32") == 0
    messages = [{"role": "user", "content": "Turn 1"}]
    ours, exported = (load_policy(each).score(messages)[1] for each in (RUN, "model"))
    np.testing.assert_allclose(ours, exported, atol=1e-5)
    then = json.loads(Path("evaluation/summary.json").read_text())
    shutil.rmtree("evaluation")
    assert run("evaluate", "--run-dir", RUN, "--out", "evaluation") == 0
    now = json.loads(Path("evaluation/summary.json").read_text())
    assert (now["player"], now["success_rate"]) == (then["player"], then["success_rate"])


def test_a_run_opens_as_it_was_trained_if_its_model_has_settings_that_were_ignored():
    messages = [{"role": "user", "content": "Turn 1"}]
    before, file = load_policy(RUN).score(messages)[1], RUN / "base_model/config.json"
    model = json.loads(file.read_text())
    sliding = ["sliding_attention"] * model["num_hidden_layers"]
    window = {"layer_types": sliding, "use_sliding_window": True, "sliding_window": 2}
    for ignored in (window, window | {"is_causal": False}):
        file.write_text(json.dumps(model | ignored | {"max_window_layers": len(sliding)}))
        np.testing.assert_array_equal(load_policy(RUN).score(messages)[1], before)


def test_a_stored_value_beyond_the_limit_is_read_as_the_limit():
    for file in (RUN / "config.yaml", RUN / "run.json"):
        keys = yaml.safe_load(file.read_text()) if file.suffix == ".yaml" else None
        keys = keys or json.loads(file.read_text())
        keys.get("first_config", keys)["env"]["success_reward"] = 1e15
        file.write_text(json.dumps(keys))
    assert RunFolder.at(RUN).read_config().env.success_reward == 1e12
