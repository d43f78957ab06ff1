"""Plans for GPUs, with XLA's real compiler where `make gpu-compiler` has installed it."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from tests import real_qwen
from tests.commands import ROOT, plain_environment, run, run_plainly, script
from vagen_jax.models.loading.dimensions import shipped_spec
from vagen_jax.runtime.planning import gpu_compiler
from vagen_jax.runtime.planning.hlo import kernels_per_token, widened_per_token

pytestmark = pytest.mark.slow

QWEN = "Qwen/Qwen2.5-VL-3B-Instruct"
GIB = 2**30
needs_compiler = pytest.mark.skipif(
    not (gpu_compiler.is_importable() or gpu_compiler.is_kept_apart()),
    reason="run `make gpu-compiler`",
)


@pytest.fixture
def two_layers(tmp_path):
    """Keys for two layers at the 3B model's width, with its real vocabulary."""
    spec, tokenizer = shipped_spec(QWEN), real_qwen.tokenizer()
    tower = spec.config_json["vision_config"] | {"depth": 1, "fullatt_block_indexes": [0]}
    ids = json.loads((real_qwen.folder() / "config.json").read_text())
    ids = {key: value for key, value in ids.items() if key.endswith("_token_id")}
    config = spec.config_json | ids | {"num_hidden_layers": 2, "vision_config": tower}
    replace(spec, config_json=config, tokenizer=tokenizer).save(tmp_path / "model")
    return f"model.name={tmp_path / 'model'}", "judge.kind=exact"


def planned(tmp_path, topology, *arguments):
    options = "--config", "sokoban", "--topology", topology, "--json", tmp_path / "plan.json"
    command = script("plan", *options, *arguments)
    result = subprocess.run(command, env=plain_environment(), capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return json.loads((tmp_path / "plan.json").read_text())


@needs_compiler
def test_decoding_on_an_h100_needs_no_more_kernels_or_memory(two_layers, tmp_path):
    plan = planned(tmp_path, "h100-1", "--only", "rollout", *two_layers)
    assert plan["compiled"]["rollout"]["mosaic"]
    assert 40 < plan["kernels_per_token"] <= 55
    assert plan["program_bytes"]["rollout"] < 2.3 * GIB


@needs_compiler
def test_mosaics_kernels_are_right_and_have_no_race_in_the_interpreter():
    python = Path(sys.prefix, "gpu-compiler" * gpu_compiler.is_kept_apart(), "bin", "python")
    printed = run_plainly([python, "-m", "tests.random_attention"], cwd=ROOT)
    *races, error = printed.split("\n\n")
    assert float(error) < 1e-5
    # The stand-in for a product reads shared memory, which the real one leaves to the tensor cores.
    assert [race for race in races if "random_attention.py" not in race] == []


@needs_compiler
@pytest.mark.full
@pytest.mark.parametrize(
    ("topology", "keys", "most_kernels"),
    [("a100-1", [], 62), ("h200-8", [], 64), ("h100-8", ["mesh.tp=8"], 86), ("h100-16", [], 64)],
)
def test_decoding_compiles_for_other_cards_and_meshes(
    topology, keys, most_kernels, two_layers, tmp_path
):
    plan = planned(tmp_path, topology, "--only", "rollout", *two_layers, *keys)
    assert 40 < plan["kernels_per_token"] <= most_kernels
    assert bool(plan["compiled"]["rollout"]["operations"]) == (topology != "a100-1")


@needs_compiler
@pytest.mark.full
def test_the_update_on_eight_cards_sends_its_weights_and_keeps_to_its_memory(two_layers, tmp_path):
    plan = planned(tmp_path, "h100-8", "--only", "update", *two_layers)
    assert plan["compiled"]["update"]["mosaic"]
    assert plan["compiled"]["update"]["sent"] > plan["resident_bytes"]["weights"]
    assert plan["program_bytes"]["update"] < 3.5 * GIB


@needs_compiler
@pytest.mark.full
def test_light_remat_computes_neither_attention_nor_a_large_product_twice(two_layers, tmp_path):
    def useful_share(*keys):
        plan = planned(tmp_path, "h100-1", "--only", "update", *two_layers, *keys)
        return plan["compiled"]["update"]["useful_flops_share"]

    assert useful_share() == pytest.approx(useful_share("model.light_remat=false"), rel=0.002)


@needs_compiler
@pytest.mark.full
def test_on_a_small_card_no_int8_weight_is_widened_in_memory(two_layers, tmp_path):
    plan = planned(tmp_path, "rtx4090-1", "--only", "rollout", *two_layers)
    assert plan["compiled"]["rollout"]["widened_weights"] == 0


def test_a_weight_counts_as_widened_only_if_it_is_written_out():
    text = """%token (x: s8[64,32]) -> f32[4,32] {
  %w = s8[64,32]{1,0} get-tuple-element(%x), index=0
  %a = bf16[32,64]{1,0} fusion(%w), kind=kLoop, calls=%turned
  ROOT %b = f32[4,32]{1,0} fusion(%a, %w), kind=kCustom, calls=%product
}
ENTRY %main (x: f32[8]) -> f32[8] {
  ROOT %b = f32[8] while(%x), body=%token, metadata={op_name="jit(rollout)/decode/while"}
}"""
    assert widened_per_token(text) == 64 * 32


def test_without_the_compiler_a_plan_says_how_to_get_it(monkeypatch, capsys):
    monkeypatch.setattr(gpu_compiler, "is_importable", lambda: False)
    monkeypatch.setattr(gpu_compiler, "is_kept_apart", lambda: False)
    assert run("plan", "--config", "sokoban", "--topology", "h100-1") == 0
    printed = capsys.readouterr().out
    assert "`make gpu-compiler`" in printed
    assert "kernels a token (estimated)" in printed
    assert "(estimated: rollout, update, judge)" in printed


@pytest.mark.full
def test_the_stand_in_tokenizer_gives_about_as_many_tokens_as_qwens(two_layers, tmp_path):
    command = "plan", "--config", "sokoban", "--topology", "h100-1", "--estimate", "--json"
    assert run(*command, tmp_path / "real", *two_layers) == 0
    assert run(*command, tmp_path / "stand-in", f"model.name=random:{QWEN}", two_layers[1]) == 0
    real, stand_in = (json.loads((tmp_path / name).read_text()) for name in ("real", "stand-in"))
    assert real["prompt_tokens"] != stand_in["prompt_tokens"]
    assert stand_in["prompt_tokens"] == pytest.approx(real["prompt_tokens"], rel=0.15)


def test_kernels_are_counted_through_inner_loops_and_branches():
    text = """%layer (x: f32[8]) -> f32[8] {
  %x = f32[8] parameter(0)
  %a = f32[8] fusion(%x), kind=kLoop, calls=%fused
  ROOT %b = f32[8] custom-call(%a), custom_call_target="__cublas$gemm"
}
%cheap (x: f32[8]) -> f32[8] {
  ROOT %x = f32[8] parameter(0)
}
%token (x: f32[8]) -> f32[8] {
  %x = f32[8] parameter(0)
  %a = f32[8] while(%x), body=%layer, backend_config={"known_trip_count":{"n":"5"}}
  %b = f32[8] conditional(%a), branch_computations={%cheap, %layer}
  %c = f32[8] all-reduce-start(%b)
  ROOT %d = f32[8] all-reduce-done(%c)
}
ENTRY %main (x: f32[8]) -> f32[8] {
  %x = f32[8] parameter(0)
  %a = f32[8] while(%x), body=%layer, metadata={op_name="jit(rollout)/prefill/while"}
  ROOT %b = f32[8] while(%a), body=%token, metadata={op_name="jit(rollout)/decode/while"}
}"""
    assert kernels_per_token(text) == 5 * 2 + 2 + 1
