"""A field of a model's files that changes what it computes is honoured, or refused by name."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import constants

from tests import pretrained, tiny
from vagen_jax import load_policy
from vagen_jax.collectors.device import DeviceCollector
from vagen_jax.errors import InputError
from vagen_jax.models.loading.settings import ModelSettings
from vagen_jax.models.loading.source import open_model
from vagen_jax.training.cold_start.chats import ChatDataset

CHAT = [{"role": "user", "content": "Your move?"}, {"role": "assistant", "content": "up"}]
DYNAMIC = {"rope_theta": 50.0, "rope_scaling": {"rope_type": "dynamic", "factor": 2.0}}


def edited(family, folder, section=None, file="config.json", **changes):
    folder = pretrained.copy(family, folder / "model")
    if section is not None:
        changes = {section: json.loads((folder / file).read_text())[section] | changes}
    pretrained.edit_json(folder / file, **changes)
    return folder


def opened(folder):
    return open_model(ModelSettings(name=str(folder)))


def assert_scores_as_transformers(folder, auto):
    ids, logprobs = load_policy(folder).score(CHAT)
    with torch.no_grad():
        logits = auto.from_pretrained(folder)(input_ids=torch.tensor(ids)[None]).logits[0]
    expected = logits.log_softmax(-1)[np.arange(len(ids) - 1), ids[1:]]
    np.testing.assert_allclose(logprobs, expected, atol=1e-4)
    return len(ids)


def test_dynamic_rope_is_plain_up_to_its_length_and_refused_beyond(tmp_path):
    folder = edited("internvl", tmp_path, "text_config", **DYNAMIC, max_position_embeddings=50)
    assert assert_scores_as_transformers(folder, transformers.AutoModelForImageTextToText) <= 50
    with pytest.raises(InputError, match="dynamic.*max_position_embeddings=50"):
        load_policy(folder).score(CHAT * 3)


def test_a_run_and_its_chats_must_fit_that_length_too(tmp_path):
    folder = edited("qwen2", tmp_path, **DYNAMIC, max_position_embeddings=1000)

    def collector(*overrides):
        keys = pretrained.keys("qwen2", f"model.name={folder}", *overrides)
        return DeviceCollector.prepare(tiny.config(*keys, recipe="frozenlake"), opened(folder))

    with pytest.raises(InputError, match="max_position_embeddings=1000.*max_context_tokens"):
        collector("rollout.max_turns=40")
    (file := tmp_path / "chats.jsonl").write_text(json.dumps({"messages": CHAT * 100}))
    short = collector()
    with pytest.raises(InputError, match="jsonl:1: .*max_position_embeddings=1000"):
        ChatDataset(short.config, short.dialogue, file)


def test_llama3s_original_length_may_stand_outside_its_rope_parameters(tmp_path):
    folder = edited("llama", tmp_path, original_max_position_embeddings=16)
    assert_scores_as_transformers(folder, transformers.AutoModelForCausalLM)


def test_a_chat_template_within_the_processors_config_wins(tmp_path):
    template = pretrained.COLON_TEMPLATE.replace("capitalize", "upper")
    folder = edited("idefics3", tmp_path, file="processor_config.json", chat_template=template)
    theirs, _ = transformers.Idefics3Processor.get_processor_dict(folder)
    assert opened(folder).tokenizer.chat_template == theirs["chat_template"] == template


SLIDING = {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 2}
IN_PROCESSOR = {"file": "preprocessor_config.json"}
LLAMA3 = pretrained.CONFIGS["llama"]["rope_parameters"] | {"original_max_position_embeddings": 16}
SECOND_SLIDES = SLIDING | {"max_window_layers": 1, "layer_types": None}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("qwen2", SECOND_SLIDES | {"rope_parameters": LLAMA3}),
        ("qwen3", SLIDING | {"layer_types": ["sliding_attention", "full_attention"]}),
        ("qwen3_moe", SLIDING | {"norm_topk_prob": True}),
        ("qwen2_5_vl", {"section": "text_config"} | SECOND_SLIDES),
        ("internvl", {"section": "text_config", "rope_parameters": LLAMA3} | SECOND_SLIDES),
        (
            "gemma3_text",  # As its files are published.
            {"rope_parameters": None, "layer_types": None, "sliding_window_pattern": 3}
            | {"rope_scaling": LLAMA3 | {"rope_theta": 300.0}, "rope_local_base_freq": 30.0},
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_sliding_layers_and_llama3s_scaling_in_any_family(family, changes, tmp_path):
    folder = edited(family, tmp_path, **changes)
    auto = "AutoModelForCausalLM" if family in pretrained.TEXT else "AutoModelForImageTextToText"
    assert_scores_as_transformers(folder, getattr(transformers, auto))
    plain, changed = (
        load_policy(each).score(CHAT)[1] for each in (pretrained.folder(family), folder)
    )
    assert abs(plain - changed).max() > 0.01


@pytest.mark.parametrize(
    ("family", "changes", "name"),
    [
        ("llama", SLIDING | {"layer_types": ["sliding_attention", "full_attention"]}, "sliding"),
        ("qwen2", {"layer_types": ["chunked_attention"] * 2}, "chunked_attention"),
        ("qwen3", {"is_causal": False}, "is_causal"),
        ("qwen3", {"per_layer_config": {"0": {"rms_norm_eps": 1.0}}}, "per_layer_config"),
        ("qwen3", {"transformers_weights": "other.safetensors"}, "transformers_weights"),
        ("qwen3", {"rope_parameters": {"full_attention": {"rope_theta": 5.0}}}, "full_attention"),
        ("qwen3", {"rope_parameters": {"rope_theta": 0}}, "rope_theta"),
        ("gemma3_text", {"final_logit_softcapping": 30.0}, "final_logit_softcapping"),
        ("gemma3_text", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ("gemma3", IN_PROCESSOR | {"size": {"height": 32, "width": 32}}, "size"),
        ("internvl", {"is_causal": False}, "is_causal"),
        (
            "qwen3_vl",
            {"section": "text_config", "rope_scaling": {"mrope_interleaved": False}},
            "mrope_interleaved",
        ),
        (
            "qwen2_5_vl",
            {"section": "vision_config", "rope_parameters": {"rope_type": "linear", "factor": 2}},
            "linear",
        ),
        ("internvl", IN_PROCESSOR | {"do_resize": False}, "do_resize"),
        *(
            (family, IN_PROCESSOR | {"image_processor_type": "CLIPImageProcessor"}, "CLIP")
            for family in ("qwen2_5_vl", "glm4v", "internvl", "idefics3")
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_we_do_not_compute_is_refused_by_name(family, changes, name, tmp_path):
    folder = edited(family, tmp_path, **changes)
    with pytest.raises(InputError) as refusal:
        opened(folder)
    assert name in str(refusal.value).replace(str(folder), "")


def test_an_adapter_beside_whole_weights_is_not_passed_over(tmp_path):
    (edited("qwen3", tmp_path) / "adapter_config.json").write_text("{}")
    with pytest.raises(InputError, match="adapter_config.json"):
        opened(tmp_path / "model")


def cached(tmp_path, monkeypatch, never_downloaded):
    """Lays `me/tiny` out as the Hub's client does, with a listing that names further files."""
    repo, commit = tmp_path / "models--me--tiny", "a" * 40
    snapshot = shutil.copytree(pretrained.folder("qwen3"), repo / "snapshots" / commit)
    names = [*(file.name for file in snapshot.iterdir()), *never_downloaded]
    for name in never_downloaded:
        (snapshot / name).unlink(missing_ok=True)
    listing = {"format_version": 1, "files": {name: {"size": 1, "blob_id": "0"} for name in names}}
    for name, content in (("refs/main", commit), (f"trees/{commit}.json", json.dumps(listing))):
        (repo / name).parent.mkdir()
        (repo / name).write_text(content)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))


def test_an_offline_cache_need_not_hold_files_that_change_nothing(tmp_path, monkeypatch):
    extras = "LICENSE", "README.md", "trainer_state.json", "model_fp8.safetensors"
    cached(tmp_path, monkeypatch, extras)
    model, original = opened("me/tiny"), opened(pretrained.folder("qwen3"))
    assert model.weights.fingerprint() == original.weights.fingerprint()
    assert (model.config, model.origin) == (original.config, ("me/tiny", "a" * 40))


@pytest.mark.parametrize("name", ["chat_template.json", "model.safetensors"])
def test_but_one_that_does_is_named(name, tmp_path, monkeypatch):
    cached(tmp_path, monkeypatch, ["LICENSE", name])
    with pytest.raises(InputError, match=f"is not in the cache.*{name}"):
        opened("me/tiny")
