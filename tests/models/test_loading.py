"""Folders as people really have them load, and damaged ones are refused by cause."""

import errno
import json
import shutil

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from tests import pretrained
from tests.commands import run
from vagen_jax.models.loading import weight_files
from vagen_jax.models.loading.settings import ModelSettings
from vagen_jax.models.loading.source import initial_policy, open_model
from vagen_jax.models.loading.spec import ModelSpec
from vagen_jax.models.parallel.mesh import make_mesh
from vagen_jax.models.parameters import named_leaves

EMBEDDING, NORM = "model.embed_tokens.weight", "model.norm.weight"


def load(folder, mesh=None, **keys):
    settings = ModelSettings(name=str(folder), **keys)
    model = open_model(settings)
    return initial_policy(model, settings.configure(model), mesh or make_mesh(), seed=0)


def assert_same(policy, expected):
    jax.tree.map(np.testing.assert_array_equal, named_leaves(policy), named_leaves(expected))


def edit_tensors(folder, edit):
    tensors = load_file(folder / "model.safetensors")
    edit(tensors)
    save_file(tensors, folder / "model.safetensors")


@pytest.mark.parametrize("family", pretrained.VISION + pretrained.TEXT)
def test_shards_under_todays_names_load_onto_a_mesh_block_by_block(family, monkeypatch):
    expected = load(pretrained.folder(family))
    folder = pretrained.folder(family, max_shard_size="100KB", save_original_format=False)
    assert len(list(folder.glob("*.safetensors"))) > 2
    monkeypatch.setattr(weight_files, "_BLOCK_VALUES", 3000)
    policy = load(folder, make_mesh(2, 2, 2))
    assert_same(policy, expected)
    mlp = policy.decoder.layers[0].mlp
    matrix = (mlp.experts.down_proj if "moe" in family else mlp.down_proj.kernel)[...]
    assert matrix.addressable_shards[0].data.size == matrix.size // 4


def test_qwen2_5_vl_as_it_was_published(tmp_path):
    folder = pretrained.copy("qwen2_5_vl", tmp_path / "model")
    assert "visual.merger.ln_q.weight" in load_file(folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    flat = config.pop("text_config") | config
    del flat["rope_parameters"], flat["vision_config"]["rope_parameters"]
    for default in ("patch_size", "spatial_merge_size", "temporal_patch_size", "window_size"):
        del flat["vision_config"][default]
    flat |= {"rope_theta": 1e6, "rope_scaling": {"type": "mrope", "mrope_section": [2, 3, 3]}}
    (folder / "config.json").write_text(json.dumps(flat))
    template = (folder / "chat_template.jinja").read_text()
    (folder / "chat_template.jinja").unlink()
    (folder / "chat_template.json").write_text(json.dumps({"chat_template": template}))
    pretrained.edit_json(folder / "tokenizer_config.json", chat_template="for text only")

    model, original = (
        open_model(ModelSettings(name=str(each)))
        for each in (folder, pretrained.folder("qwen2_5_vl"))
    )
    assert (model.config, model.tokenizer.chat_template) == (original.config, template)


def test_qwen3_5_as_it_was_published(tmp_path):
    """With a drafting head, and a few vectors in float32 among weights in bfloat16."""
    folder = pretrained.copy("qwen3_5", tmp_path / "model", dtype="bfloat16")
    rate = np.linspace(0.1, 2, 6, dtype=np.float32)
    extra = {"model.language_model.layers.0.linear_attn.A_log": rate, "mtp.fc.weight": rate}
    edit_tensors(folder, lambda tensors: tensors.update(extra))
    layer = load(folder, lora_rank=2, dtype="bfloat16").decoder.layers[0].linear_attn
    assert layer.in_proj_qkv.kernel.dtype == "bfloat16"
    np.testing.assert_array_equal(layer.log_rate[...], rate)


def test_glm_with_its_text_models_keys_at_the_top(tmp_path):
    folder = pretrained.copy("glm4v", tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    flat = config.pop("text_config") | config
    del flat["rope_parameters"]
    rope = {"type": "default", "mrope_section": [2, 1, 1]}
    flat |= {"rope_theta": 50.0, "partial_rotary_factor": 0.5, "rope_scaling": rope}
    (folder / "config.json").write_text(json.dumps(flat))
    found, original = (ModelSpec.load(each) for each in (folder, pretrained.folder("glm4v")))
    assert found.config == original.config


@pytest.mark.parametrize(
    ("family", "experts"), [("internvl", "qwen3_moe"), ("glm46v", "glm4v_moe_text")]
)
def test_a_mixture_of_experts_within_a_known_family(family, experts, tmp_path):
    folder = pretrained.copy(family, tmp_path / "model")
    pretrained.edit_json(folder / "config.json", text_config={"model_type": experts})
    with pytest.raises(ValueError, match=f"'{experts}' is a kind of mixture of experts"):
        load(folder)


def test_a_recurrent_model_is_refused_as_a_judge_on_the_mesh(tmp_path, capsys):
    judge = "judge.kind=mesh", f"judge.model={pretrained.folder('qwen3_5')}", "judge.devices=0"
    keys = pretrained.keys("qwen2", *judge, "env.prompt_format=wm", "rollout.max_reply_tokens=99")
    assert "has recurrent layers" in refusal(tmp_path, capsys, *keys)


def test_a_tied_head_may_be_stored_too_and_so_may_old_rope_buffers(tmp_path):
    folder = pretrained.copy("qwen3", tmp_path / "model")
    extra = {"model.layers.0.self_attn.rotary_emb.inv_freq": np.ones(4, np.float32)}
    edit_tensors(folder, lambda t: t.update(extra, **{"lm_head.weight": t[EMBEDDING].copy()}))
    assert_same(load(folder), load(pretrained.folder("qwen3")))


def test_frozen_weights_stay_in_bfloat16_only_where_that_is_exact():
    def dtypes(stored, **keys):
        arrays = named_leaves(load(pretrained.folder("qwen2", stored), lora_rank=2, **keys))
        layer = "decoder.layers.0.mlp.up_proj"
        return arrays[f"{layer}.kernel"].dtype.name, arrays[f"{layer}.lora_a"].dtype.name

    assert dtypes("bfloat16", dtype="bfloat16") == ("bfloat16", "float32")
    assert dtypes("float32", dtype="bfloat16") == dtypes("bfloat16") == ("float32", "float32")


def config_says(**changes):
    return lambda folder: pretrained.edit_json(folder / "config.json", **changes)


def tensors_gain(name, array):
    return lambda folder: edit_tensors(folder, lambda tensors: tensors.update({name: array}))


def remove(name):
    return lambda folder: (folder / name).unlink()


def cut_off(name):
    return lambda folder: (folder / name).write_bytes((folder / name).read_bytes()[:-10])


def index_names(shard):
    def damage(folder):
        (folder / "model.safetensors").rename(folder / "first.safetensors")
        index = {"weight_map": {EMBEDDING: "first.safetensors", NORM: shard}}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index))

    return damage


DAMAGE = {
    "'llava' is not supported; these are: qwen2_5_vl": config_says(model_type="llava"),
    "'qwen3_5_moe' is a kind of mixture of experts": config_says(model_type="qwen3_5_moe"),
    "'glm4v_moe' is a kind of mixture of experts": config_says(model_type="glm4v_moe"),
    "whose name ends in -HF": config_says(model_type="internvl_chat"),
    "partial_rotary_factor=0.5 is not supported": config_says(
        rope_parameters={"rope_theta": 1e4, "partial_rotary_factor": 0.5}
    ),
    "type 'yarn' is not supported": config_says(rope_scaling={"type": "yarn", "rope_theta": 1}),
    "hidden_act='gelu' is not supported": config_says(hidden_act="gelu"),
    "needs use_sliding_window": config_says(layer_types=["sliding_attention"] * 2),
    "has the wrong type": config_says(num_attention_heads="4"),
    "quantised weights": config_says(quantization_config={"bits": 4}),
    "the key 'hidden_size' is missing": config_says(hidden_size=None),
    "has shape (64, 96), but config.json implies (64, 80)": config_says(intermediate_size=80),
    "its embedding only 100 rows": config_says(vocab_size=100),
    "lack the tensor lm_head.weight": config_says(tie_word_embeddings=False),
    "holds model.layers.1.input_layernorm.weight, which has no place": config_says(
        num_hidden_layers=1, layer_types=None
    ),
    "lm_head.weight differs": tensors_gain("lm_head.weight", np.ones((448, 64), np.float32)),
    "is I8; quantised": tensors_gain(NORM, np.ones(64, np.int8)),
    "model.safetensors is cut off or damaged": cut_off("model.safetensors"),
    "second.safetensors is missing": index_names("second.safetensors"),
    "outside its folder": index_names("../other.safetensors"),
    "pickled weights are never read": lambda f: (f / "model.safetensors").rename(
        f / "pytorch_model.bin"
    ),
    "config.json is not valid JSON": cut_off("config.json"),
    "cannot read the model": cut_off("tokenizer.json"),
    "no config.json": remove("config.json"),
    "no tokenizer.json": remove("tokenizer.json"),
    "no chat template": remove("chat_template.jinja"),
    "opens a new reply otherwise": lambda f: (f / "chat_template.jinja").write_text(
        pretrained.TEMPLATES["qwen2"].replace("assistant\n", "assistant\nWell, ")
    ),
}


def refusal(tmp_path, capsys, *keys):
    capsys.readouterr()
    assert run("train", "--config", "frozenlake", "--run-dir", tmp_path / "run", *keys) == 2
    assert not (tmp_path / "run").exists()
    return capsys.readouterr().err.splitlines()[-1]


@pytest.mark.parametrize("message", DAMAGE)
def test_a_damaged_folder(message, tmp_path, capsys, compilations):
    folder = pretrained.copy("qwen3", tmp_path / "model")
    DAMAGE[message](folder)
    assert message in refusal(tmp_path, capsys, *pretrained.keys("qwen3", f"model.name={folder}"))
    assert not compilations


@pytest.mark.parametrize(
    ("family", "keys", "message"),
    [
        ("llama", "env.render_mode=vision", "reads only text, and env.render_mode is vision"),
        ("llama", "model.name=someone/model", "could not be downloaded; check the network"),
        ("llama", "model.name=./nowhere", "is not 'nano', a folder, or a Hub name"),
        ("llama", "model.image_pixels=64", "this model reads only text"),
        ("llama", "model.revision=main", "is for a model on the Hub"),
        ("llama", "model.layers=3", "model.layers sizes nano"),
        ("llama", "model.lora_targets=[q_prog]", "did you mean 'q_proj'"),
        ("qwen2_5_vl", "model.image_pixels=100", "must be a multiple of 28"),
        ("idefics3", "model.image_pixels=100", "must be a multiple of 16"),
        ("qwen3_vl", "env.prompt_format=wm", "write <think> and </think>, which its tokenizer"),
        ("qwen3", "env.prompt_format=grounding", "work: free_wm, answer, no_think, eval_mode"),
        ("qwen3", "env.prompt_format=free_think", "needs the model to write </think>"),
        ("llama", "hub.repo=me/mine hub.adapter=true", "no adapter to export"),
        ("internvl", "model.image_pixels=100", "must be a multiple of 16"),
        ("glm4v", "model.image_pixels=100", "must be a multiple of 28"),
        ("glm4v", "model.lora_targets=[up_proj]", "o_proj, gate_up_proj, down_proj)"),
        ("qwen3_5", "mesh.tp=4", "does not divide the model's 6 DeltaNet heads"),
        ("qwen3_5", "env.prompt_format=free_think", "or set rollout.thinking=true"),
        ("qwen3_5", "env.prompt_format=wm rollout.thinking=true", "work: free_wm, free_think"),
        ("qwen3_5", "rollout.thinking_token_budget=12", "must hold a thought of 12 tokens"),
        ("qwen3_5", "rollout.thinking=false rollout.thinking_token_budget=2", "has no effect"),
        ("qwen2_5_vl", "rollout.thinking_token_budget=2", "has no thinking channel"),
    ],
)
def test_settings_that_do_not_suit_the_model(family, keys, message, tmp_path, capsys, compilations):
    assert message in refusal(tmp_path, capsys, *pretrained.keys(family, *keys.split()))
    assert not compilations


def test_no_room_for_the_base_model(tmp_path, capsys, monkeypatch):
    def full(source, destination):
        destination.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    keys = pretrained.keys("qwen2", "env.desc=[SF,FG]")
    monkeypatch.setattr(shutil, "copyfile", full)
    assert run("train", "--config", "frozenlake", "--run-dir", tmp_path, *keys) == 2
    assert "No space left" in capsys.readouterr().err
    assert not list(tmp_path.rglob("*.safetensors"))
