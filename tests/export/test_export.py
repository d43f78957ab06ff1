"""What transformers and PEFT load from an export is the policy that was saved."""

import errno
import json
import shutil

import filelock
import numpy as np
import peft
import pytest
import torch
import yaml
from safetensors.numpy import load_file

from tests import conversations, pretrained
from tests.commands import contents, run
from tests.references import folders
from tests.saved_runs import saved_run
from vagen_jax import load_policy
from vagen_jax.export import weights
from vagen_jax.inference import ChatPolicy
from vagen_jax.rollout.text.prompts import after_observation

pytestmark = pytest.mark.slow

LORA = "model.lora_rank=4", "model.lora_alpha=6"
MESH = "mesh.data=2", "mesh.fsdp=2", "mesh.tp=2"
SIDES = {"qwen2_5_vl": 56, "qwen3_vl": 64, "idefics3": 32}
SIDES |= {"qwen3_5": 64, "internvl": 80, "glm4v": 56}


def conversation(family):
    if family in pretrained.TEXT:
        return conversations.TEXT_ONLY
    return conversations.with_images(conversations.pictures(2))


def resolution(family):
    return [f"model.image_pixels={SIDES[family]}"] if family in SIDES else []


@pytest.mark.parametrize(
    "family",
    [
        pytest.param(family, marks=[pytest.mark.full] * (family in pretrained.THINKING))
        for family in pretrained.VISION + pretrained.TEXT
    ],
)
def test_a_full_checkpoint_from_eight_devices(family, tmp_path, monkeypatch):
    monkeypatch.setattr(weights, "SHARD_BYTES", 200_000)
    saved_run(tmp_path / "run", pretrained.keys(family, *MESH, *resolution(family)))
    out, messages = tmp_path / "out", conversation(family)
    assert run("export", "--run-dir", tmp_path / "run", "--out", out) == 0
    assert len(list(out.glob("model-*.safetensors"))) > 1

    inputs = folders.chat_inputs(out, messages)
    expected_ids, expected = folders.score(folders.load_model(out), inputs)
    for source in (tmp_path / "run", out):
        ids, logprobs = load_policy(source).score(messages)
        assert ids.tolist() == expected_ids.tolist()
        np.testing.assert_allclose(logprobs, expected, atol=1e-4)
    _, base = folders.score(folders.load_model(pretrained.folder(family)), inputs)
    assert abs(base - expected).mean() > 0.05


@pytest.mark.parametrize(
    ("family", "keys"),
    [
        ("qwen2_5_vl", ["model.freeze_tower=false"]),
        ("qwen2_5_vl", []),  # Its tower has a gate_proj, which nothing else keeps PEFT from.
        ("qwen3_vl", ["model.freeze_projector=false"]),
        ("idefics3", ["model.freeze_projector=false", "model.lora_targets=[q_proj,down_proj]"]),
        ("qwen3_5", []),
        ("internvl", ["model.freeze_tower=false", "model.freeze_projector=false"]),
        ("glm4v", ["model.freeze_projector=false"]),
        ("qwen3", []),
        ("llama", []),
    ],
)
def test_lora_merged_and_as_an_adapter(family, keys, tmp_path):
    keys = pretrained.keys(family, *LORA, *keys, *resolution(family))
    collector, policy = saved_run(tmp_path / "run", keys)
    merged, adapter, messages = tmp_path / "merged", tmp_path / "adapter", conversation(family)
    assert run("export", "--run-dir", tmp_path / "run", "--out", merged) == 0
    assert run("export", "--run-dir", tmp_path / "run", "--out", adapter, "--adapter") == 0

    _, logprobs = ChatPolicy(lambda: policy, collector.model.spec, collector.model.mesh).score(
        messages
    )
    inputs, base = (
        folders.chat_inputs(merged, messages),
        folders.load_model(pretrained.folder(family)),
    )
    assert abs(folders.score(base, inputs)[1] - logprobs).mean() > 0.02
    adapted = peft.PeftModel.from_pretrained(base, adapter)
    for model in (folders.load_model(merged), adapted):
        np.testing.assert_allclose(folders.score(model, inputs)[1], logprobs, atol=1e-4)
    stored = load_file(adapter / "adapter_model.safetensors")
    assert stored.keys() == peft.get_peft_model_state_dict(adapted).keys()
    targets = json.loads((adapter / "adapter_config.json").read_text())["target_modules"]
    assert targets == sorted(collector.model.config.lora.targets)


def test_a_bfloat16_base_loads_as_that_and_is_not_rounded_unless_asked(tmp_path):
    base = pretrained.folder("qwen2", "bfloat16")
    saved_run(tmp_path / "run", pretrained.keys("qwen2", f"model.name={base}", *LORA))
    for name, loads_as in [("usual", "bfloat16"), ("float32",) * 2, ("bfloat16",) * 2]:
        options = ["--dtype", name] * (name != "usual")
        assert run("export", "--run-dir", tmp_path / "run", "--out", tmp_path / name, *options) == 0
        assert folders.load_model(tmp_path / name).dtype == getattr(torch, loads_as)
    usual, exact, narrow = (
        tmp_path / name / "model.safetensors" for name in ("usual", "float32", "bfloat16")
    )
    assert usual.read_bytes() == exact.read_bytes()
    before, after = load_file(base / "model.safetensors"), load_file(narrow)
    changed = {name for name in before if before[name].tobytes() != after[name].tobytes()}
    assert changed == {name for name in before if name.endswith("_proj.weight")}


def test_an_adapter_too_small_for_bfloat16_survives_loading_in_it(tmp_path):
    base = pretrained.folder("qwen2", "bfloat16")
    small = "model.lora_rank=4", "model.lora_alpha=0.002", "model.dtype=bfloat16"
    saved_run(tmp_path / "run", pretrained.keys("qwen2", f"model.name={base}", *small))
    for name, options in {"usual": [], "exact": ["--dtype", "float32"]}.items():
        assert run("export", "--run-dir", tmp_path / "run", "--out", tmp_path / name, *options) == 0

    before, served, exact = (
        torch.nn.utils.parameters_to_vector(folders.load_model(folder).parameters()).double()
        for folder in (base, tmp_path / "usual", tmp_path / "exact")
    )
    change = exact - before

    def share_kept(weights):
        return ((weights - before) @ change / (change @ change)).item()

    assert share_kept(exact.bfloat16()) < 0.5
    assert share_kept(served) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_float32_base_loads_as_it_was_trained(dtype, tmp_path):
    saved_run(tmp_path / "run", pretrained.keys("qwen2", f"model.dtype={dtype}"))
    assert run("export", "--run-dir", tmp_path / "run", "--out", tmp_path / "out") == 0
    assert folders.load_model(tmp_path / "out").dtype == getattr(torch, dtype)


def test_generate_samples_from_the_distribution_that_was_trained(tmp_path):
    base, out = pretrained.copy("qwen2", tmp_path / "base"), tmp_path / "out"
    published = {"do_sample": True, "temperature": 0.1, "top_k": 1, "top_p": 0.5, "min_p": 0.2}
    published |= {"repetition_penalty": 1.5, "eos_token_id": 0}
    pretrained.edit_json(base / "generation_config.json", **published)
    keys = pretrained.keys("qwen2", f"model.name={base}", "rollout.temperature=0.7")
    collector, _ = saved_run(tmp_path / "run", keys)
    assert run("export", "--run-dir", tmp_path / "run", "--out", out) == 0

    model, inputs = folders.load_model(out), folders.chat_inputs(out, conversations.TEXT_ONLY)
    options = {"max_new_tokens": 1, "output_scores": True, "return_dict_in_generate": True}
    theirs = model.generate(**inputs, **options).scores[0][0].softmax(-1)
    distribution, logits = (
        collector.dialogue.distribution,
        folders.logits(model, inputs)[-1].numpy(),
    )
    ours = np.exp(distribution.log_probs(logits, ~distribution.banned))
    np.testing.assert_allclose(theirs, ours, atol=1e-6)
    # What the servers need: the token that ends a reply, and a top-k that both accept.
    assert pretrained.CONTROLS.index("<|im_end|>") in model.generation_config.eos_token_id
    assert model.generation_config.top_k >= len(logits)


@pytest.fixture(scope="module")
def lora_run(tmp_path_factory):
    """Its base model has since been deleted."""
    root = tmp_path_factory.mktemp("lora")
    base = pretrained.copy("llama", root / "secret-place")
    saved_run(root / "run", pretrained.keys("llama", f"model.name={base}", *LORA))
    shutil.rmtree(base)
    return root / "run"


def test_the_card_gives_the_prompt_and_no_file_names_a_local_path(lora_run, tmp_path):
    assert run("export", "--run-dir", lora_run, "--out", tmp_path) == 0
    _, header, body = (tmp_path / "README.md").read_text().split("---\n")
    assert yaml.safe_load(header)["pipeline_tag"] == "text-generation"
    assert json.loads((lora_run / "run.json").read_text())["system_prompt"] in body
    assert not any(b"secret-place" in content for content in contents(tmp_path).values())


def test_the_card_gives_the_reminder_that_ends_each_message(tmp_path):
    collector, _ = saved_run(tmp_path / "run", pretrained.keys("qwen2", "rollout.prompt=full"))
    assert run("export", "--run-dir", tmp_path / "run", "--out", tmp_path / "out") == 0
    reminder = after_observation(collector.dialogue.env, "full").strip()
    assert f"`{reminder}`" in (tmp_path / "out" / "README.md").read_text()


def refusal(capsys, *arguments):
    capsys.readouterr()
    assert run("export", *arguments) == 2
    (message,) = capsys.readouterr().err.splitlines()
    return message


def test_a_folder_that_is_not_empty_is_left_alone(lora_run, tmp_path, capsys):
    (tmp_path / "notes.txt").write_text("mine")
    for out in (tmp_path, tmp_path / "notes.txt"):
        assert "not an empty folder" in refusal(capsys, "--run-dir", lora_run, "--out", out)
    assert contents(tmp_path) == {tmp_path / "notes.txt": b"mine"}


def test_what_a_killed_export_left_is_cleared_but_a_running_one_is_not(lora_run, tmp_path, capsys):
    (tmp_path / ".out.partial/files").mkdir(parents=True)
    (tmp_path / ".out.partial/files/stale.safetensors").write_text("half")
    command = "--run-dir", lora_run, "--out", tmp_path / "out"
    with filelock.FileLock(tmp_path / ".out.partial/lock"):
        assert "another export" in refusal(capsys, *command)
    assert run("export", *command) == 0
    assert [file.name for file in tmp_path.rglob("*.safetensors")] == ["model.safetensors"]
    assert list(tmp_path.iterdir()) == [tmp_path / "out"]


@pytest.mark.parametrize("exists", [False, True])
def test_a_full_disk_leaves_no_half_written_export(exists, lora_run, tmp_path, capsys, monkeypatch):
    def fill_up_at_the_second(tensors, file, metadata):
        if "00002-of" in file.name:
            raise OSError(errno.ENOSPC, "No space left on device")
        save_file(tensors, file, metadata)

    save_file, out = weights.save_file, tmp_path / "out"
    monkeypatch.setattr(weights, "SHARD_BYTES", 200_000)
    monkeypatch.setattr(weights, "save_file", fill_up_at_the_second)
    if exists:
        out.mkdir()
    assert "No space left" in refusal(capsys, "--run-dir", lora_run, "--out", out)
    assert list(tmp_path.rglob("*")) == [out] * exists


@pytest.mark.parametrize(
    ("edit", "options", "message"),
    [
        (
            lambda w: w | {"extra.kernel": w["value_head.bias"]},
            [],
            "extra.kernel, which maps to no",
        ),
        (lambda w: dict(list(w.items())[1:]), [], "lacks decoder.embed_tokens.embedding"),
        (dict, ["--adapter"], "no adapter to export"),
        (dict, ["--step", 2], "no checkpoint of step 2, only of [3]"),
        (dict, ["--public"], "--public needs --push"),
        (dict, ["--push", "mine"], "such as 'owner/model'"),
    ],
)
def test_what_cannot_be_exported(edit, options, message, tmp_path, capsys):
    saved_run(tmp_path / "run", pretrained.keys("qwen2"), edit)
    command = "--run-dir", tmp_path / "run", "--out", tmp_path / "out", *options
    assert message in refusal(capsys, *command)
    assert [entry.name for entry in tmp_path.iterdir()] == ["run"]
