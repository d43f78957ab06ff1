"""Presets and plans, with a TPU's real compiler where there is one."""

import json
import os
import re
import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest
import torch
import transformers
from torch.utils.flop_counter import FlopCounterMode

from tests import pretrained, tiny
from tests.commands import run, script
from tests.references import folders
from vagen_jax.collectors.device import DeviceCollector
from vagen_jax.config.presets import Hardware
from vagen_jax.config.resolve import resolve
from vagen_jax.models.decoding.weights import for_decoding
from vagen_jax.models.loading.dimensions import shipped_spec
from vagen_jax.models.loading.spec import ModelSpec
from vagen_jax.models.parallel.mesh import make_mesh
from vagen_jax.models.parameters import named_leaves
from vagen_jax.models.policy import abstract_policy
from vagen_jax.rewards.run_judge import mesh_model, open_run_judge
from vagen_jax.rewards.shaping import shaping_warning
from vagen_jax.runtime.flops import Work, forward
from vagen_jax.runtime.planning.hlo import traffic
from vagen_jax.runtime.planning.programs import programs

pytestmark = pytest.mark.slow

LIBTPU = Path(sys.prefix) / "tpu"
needs_libtpu = pytest.mark.skipif(not LIBTPU.is_dir(), reason="libtpu could not be installed")
QWEN3_5 = "Qwen/Qwen3.5-4B"
SMALL = [
    *("--preset", "tpu", "model.name=nano", "model.width=256", "model.layers=3"),
    *("model.vision_layers=1", "model.critic=value_head", "judge.model=nano", "judge.batch_size=8"),
    *("rollout.max_reply_tokens=32", "rollout.max_turns=2", "train.batch_size=32"),
]


def planned(tmp_path, topology, *arguments, status=0):
    options = "--config", "sokoban", "--topology", topology, "--json", tmp_path / "plan.json"
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(LIBTPU)]))
    environment = os.environ | {"PYTHONPATH": path, "XLA_FLAGS": ""}
    command = script("plan", *options, *arguments)
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == status, result.stdout + result.stderr
    return json.loads((tmp_path / "plan.json").read_text())


def with_splash(keys):
    collector = DeviceCollector.prepare(resolve("sokoban", "tpu", keys)[0])
    config = replace(collector.model.config, attention="splash")
    return replace(collector, model=replace(collector.model, config=config))


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("Qwen/Qwen2.5-VL-3B-Instruct", 3_754_622_976),
        ("Qwen/Qwen2.5-VL-7B-Instruct", 8_292_166_656),
        ("Qwen/Qwen2.5-1.5B-Instruct", 1_543_714_304),
        ("Qwen/Qwen3-4B-Instruct-2507", 4_022_468_096),
    ],
)
def test_shipped_dimensions_give_the_published_number_of_parameters(name, parameters):
    config = shipped_spec(name).config
    value_head = config.decoder.width + 1
    assert sum(a.size for a in jax.tree.leaves(abstract_policy(config))) == parameters + value_head


def test_qwen3_5s_shipped_dimensions_give_as_many_parameters_as_transformers_does():
    spec = shipped_spec(QWEN3_5)
    with torch.device("meta"):
        config = transformers.AutoConfig.for_model(**json.loads(json.dumps(spec.config_json)))
        theirs = transformers.AutoModelForImageTextToText.from_config(config).num_parameters()
    value_head = spec.config.decoder.width + 1
    assert sum(a.size for a in jax.tree.leaves(abstract_policy(spec.config))) == theirs + value_head


@pytest.mark.parametrize(
    ("topology", "preset", "departures"),
    [
        ("h100-8", "gpu", 0),
        ("v5p-32", "tpu", 0),
        ("v5e-8", "tpu-small", 2),
        ("h100-1", "gpu-small", 4),
    ],
)
def test_each_topology_gets_a_preset_that_fits_and_its_departures(
    topology, preset, departures, capsys
):
    assert run("plan", "--config", "sokoban", "--topology", topology, "--estimate") == 0
    printed = capsys.readouterr().out
    assert printed.startswith(f"preset {preset} (auto")
    # Every run departs in the pay for unplayed turns, the judge, top-p and our own prompts.
    assert printed.count("departs from the paper") == departures + 4
    assert "it fits" in printed
    assert "(estimated: rollout, update, judge)" in printed


@pytest.mark.parametrize(("topology", "scans"), [("h100-1", False), ("h100-2", True)])
def test_gpu_small_loops_over_layers_only_on_several_cards(topology, scans, capsys):
    def printed(*keys):
        assert run("plan", "--config", "sokoban", "--topology", topology, "--estimate", *keys) == 0
        return capsys.readouterr().out

    assert printed() == printed(f"model.scan_layers={scans}")
    assert printed() != printed(f"model.scan_layers={not scans}")


def test_a_plan_for_qwen3_5_counts_its_recurrent_state_and_may_think(capsys):
    keys = f"model.name={QWEN3_5}", "env.prompt_format=free_wm", "rollout.thinking_token_budget=99"
    assert run("plan", "--config", "sokoban", "--topology", "v5p-32", "--estimate", *keys) == 0
    # Twice eight rows of 24 layers, each with 32 heads of 128 x 128 float32 values.
    assert "recurrent state 0.75" in capsys.readouterr().out


def test_a_model_with_only_recurrent_layers_is_planned(capsys):
    config = pretrained.CONFIGS["qwen3_5"]
    config = config | {"text_config": config["text_config"] | {"num_hidden_layers": 1}}
    keys = *pretrained.keys("qwen3_5"), f"model.name={pretrained.made('qwen3_5', config)}"
    where = "--topology", "h100-1", "--preset", "cpu", "--estimate"
    assert run("plan", "--config", "frozenlake", *where, *keys) == 0
    assert "it fits" in capsys.readouterr().out


@pytest.mark.full
@pytest.mark.parametrize("topology", ["v5e-16", "v5e-32", "v6e-8", "v5p-8", "h200-1", "h100-16"])
def test_the_preset_chosen_for_other_hardware_fits_it(topology):
    assert run("plan", "--config", "sokoban", "--topology", topology, "--estimate") == 0


@pytest.mark.full
def test_the_remedy_for_a_run_that_does_not_fit_makes_it_fit(capsys):
    command = "plan", "--config", "sokoban", "--topology", "h100-1", "--preset", "gpu", "--estimate"
    assert run(*command) == 1
    remedy = capsys.readouterr().out.partition("it would fit with ")[2].splitlines()[0].split()
    assert "model.critic=value_head" in remedy
    assert run(*command, *remedy) == 0


@pytest.mark.parametrize("recipe", ["sokoban", "frozenlake"])
def test_the_papers_settings_reach_the_config(recipe):
    config, _ = resolve(recipe, hardware=Hardware("gpu", "H100", 8, 79 * 2**30))
    train, algorithm = config.train, config.algorithm
    assert (train.batch_size, train.minibatch_size, train.steps) == (128, 32, 300)
    assert (train.learning_rate, train.critic_lr, config.model.critic) == (1e-6, 1e-5, "separate")
    assert (algorithm.gamma_turn, algorithm.kl_coef, config.judge.kind) == (0.95, 0.001, "mesh")
    assert shaping_warning(config) is None


def test_the_papers_experiments_are_listed_as_commands_that_resolve(capsys):
    assert run("paper", "--out", "unused", "--preset", "tpu", "--dry-run") == 0
    printed = capsys.readouterr().out
    assert "never been run" in printed
    commands = [shlex.split(line) for line in printed.splitlines() if "--config" in line]
    configs = {resolve(words[2], words[4], words[5:])[0].model_dump_json() for words in commands}
    assert len(configs) == 20


def test_flops_agree_with_pytorchs_count():
    folder, tokens = pretrained.folder("qwen3"), 50
    with FlopCounterMode(display=False) as counter:
        folders.logits(folders.load_model(folder), folders.with_ids({}, range(20, 20 + tokens), 0))
    work = Work(tokens, attended=tokens**2, generated=tokens, frames=0, frame_tokens=0)
    ours = sum(forward(ModelSpec.load(folder).config, work))
    assert ours == pytest.approx(counter.get_total_flops(), rel=0.01)


def test_traffic_counts_each_trip_of_a_loop():
    def five_sums(x):
        return jax.lax.fori_loop(0, 5, lambda _, x: jnp.sin(x + jax.lax.psum(x, "fsdp")), x)

    spec = jax.P("fsdp")
    program = jax.shard_map(five_sums, mesh=make_mesh(fsdp=4), in_specs=spec, out_specs=spec)
    assert traffic(jax.jit(program).lower(jnp.ones(4000)).compile().as_text()) == (5 * 2 * 4000, 5)


def test_traffic_works_out_a_count_that_the_compiler_does_not_state():
    text = """%more (state: (f32[8], u32[])) -> pred[] {
  %state = (f32[8], u32[]) parameter(0)
  %count = u32[] get-tuple-element(%state), index=1
  %limit = u32[] constant(6)
  ROOT %less = pred[] compare(%count, %limit), direction=LT
}
%step (state: (f32[8], u32[])) -> (f32[8], u32[]) {
  %state = (f32[8], u32[]) parameter(0)
  %x = f32[8] get-tuple-element(%state), index=0
  %count = u32[] get-tuple-element(%state), index=1
  %two = u32[] constant(2)
  %next = u32[] add(%count, %two)
  %moved = f32[8] collective-permute(%x), source_target_pairs={{0,1},{1,0}}
  ROOT %result = (f32[8], u32[]) tuple(%moved, %next)
}
ENTRY %main (start: (f32[8], u32[])) -> (f32[8], u32[]) {
  %start = (f32[8], u32[]) parameter(0)
  ROOT %end = (f32[8], u32[]) while(%start), condition=%more, body=%step
}"""
    assert traffic(text, loop_trip_counts=[100]) == (3 * 32, 3)
    unbounded = text.replace("constant(6)", "parameter(1)")
    assert traffic(unbounded, loop_trip_counts=[100]) == (3200, 100)


def test_decoding_has_narrow_weights_that_only_tp_divides():
    collector = tiny.collector("mesh.fsdp=4", "mesh.tp=2", "model.dtype=bfloat16")
    policy = collector.model.initial_policy(collector.config.seed)
    copy = named_leaves(jax.jit(for_decoding, static_argnums=1)(policy, collector.model.mesh))
    matrix = copy["decoder.layers.0.mlp.gate_up_proj.linear.kernel"]
    assert (matrix.dtype, matrix.addressable_shards[0].data.size) == ("bfloat16", matrix.size // 2)
    assert copy["value_head.kernel"].dtype == "float32"


@pytest.mark.parametrize("family", ["qwen3", pytest.param("qwen3_5", marks=pytest.mark.full)])
def test_decoding_under_fsdp_sends_only_whether_a_row_is_still_speaking(family):
    keys = pretrained.keys(family, "mesh.fsdp=4", "rollout.max_turns=1")
    collector = DeviceCollector.prepare(tiny.config(*keys, recipe="frozenlake"))
    assert collector.model.config.decoder.tied_head, "so that lookups and logits share a table"
    text = dict(programs(collector, None, ["rollout"]))["rollout"].lower().compile().as_text()
    assert 0 < traffic(text, [2]).sent - traffic(text, [1]).sent < 100


def test_every_program_lowers_for_cuda():
    keys = [key for key in SMALL[2:] if "width" not in key]
    collector = DeviceCollector.prepare(
        resolve("sokoban", "gpu", [*keys, "model.attention=xla"])[0]
    )
    judge = mesh_model(open_run_judge(collector.config, collector.dialogue.env, collector.model))
    lowered = {
        name: traced.lower(lowering_platforms=("cuda",)).as_text()
        for name, traced in programs(collector, judge, ["rollout", "baselines", "update", "judge"])
    }
    assert "bf16" not in lowered.pop("optimiser")
    assert len(lowered) == 4
    assert all("bf16" in text for text in lowered.values())


@pytest.mark.full
def test_the_update_lowers_for_a_tpu_with_splash_attention_under_other_methods():
    keys = *SMALL[2:], "harness.name=compact", "envrl.enabled=true", "algorithm.estimator=gigpo"
    collector = with_splash(keys)
    update = dict(programs(collector, None, ["update"]))["update"]
    assert "tpu_custom_call" in update.lower(lowering_platforms=("tpu",)).as_text()


@pytest.mark.full
def test_qwen3_5_4b_lowers_for_a_tpu_with_splash_attention():
    keys = f"model.name=random:{QWEN3_5}", "judge.kind=exact"
    collector = with_splash(keys)
    lowered = {
        name: traced.lower(lowering_platforms=("tpu",)).as_text()
        for name, traced in programs(collector, None, ["rollout", "baselines", "update"])
    }
    assert len(lowered) == 4
    # A TPU's compiler refuses any other call out of the program, such as one to LAPACK.
    calls = {call for text in lowered.values() for call in re.findall(r"custom_call @(\w+)", text)}
    assert calls == {"tpu_custom_call"}


@needs_libtpu
@pytest.mark.full
def test_qwen3_5_4b_compiles_within_memory(tmp_path):
    compiled = planned(tmp_path, "v5p-32", f"model.name={QWEN3_5}")["compiled"]
    assert compiled.keys() == {"rollout", "baselines", "update", "optimiser", "judge"}
    assert compiled["update"]["splash"]


@needs_libtpu
def test_a_small_models_update_compiles_for_a_tpu_with_splash_attention(tmp_path):
    plan = planned(tmp_path, "v5e-8", *SMALL, "--only", "update")
    assert plan["fits"]
    assert plan["compiled"]["update"]["splash"]
    assert plan["compiled"]["update"]["sent"] > plan["resident_bytes"]["weights"]


@needs_libtpu
@pytest.mark.full
def test_the_compiler_refuses_a_batch_that_does_not_fit(tmp_path):
    huge = "train.batch_size=65536", "rollout.max_reply_tokens=2000"
    plan = planned(tmp_path, "v5e-8", *SMALL, *huge, "--only", "rollout", status=1)
    assert plan["program_bytes"]["rollout"] is None


@needs_libtpu
@pytest.mark.full
@pytest.mark.parametrize("topology", ["v5e-8", "v5p-32"])
def test_the_3b_presets_compile_within_memory(topology, tmp_path):
    compiled = planned(tmp_path, topology)["compiled"]
    assert compiled["rollout"]["sent"] < 32 * 2**30, "weights are gathered for each token"
    assert compiled.keys() == {"rollout", "baselines", "update", "optimiser", "judge"}
    assert compiled["update"]["splash"]


@pytest.mark.parametrize(
    ("topology", "keys", "most"),
    [
        ("h100-1", (), 0.1),  # One width pads more than four, but keeps the GPU busy.
        ("h100-1", ("train.length_buckets=4",), 0.05),
        ("h100-8", ("--preset", "gpu-small"), 0.25),  # With one width it would be 0.4.
        ("h100-8", ("train.length_buckets=16",), 0.05),
        (
            "h100-1",
            ("harness.name=compact", "harness.compact_budget=1200", "rollout.max_turns=8"),
            0.1,
        ),
    ],
)
def test_little_of_a_typical_update_is_padding(topology, keys, most, tmp_path):
    options = "--topology", topology, "--estimate", "--json", tmp_path / "plan.json"
    assert run("plan", "--config", "sokoban", *options, *keys) == 0
    assert 0 < json.loads((tmp_path / "plan.json").read_text())["padding_share"] < most
