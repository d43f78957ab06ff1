"""Peak host memory with random weights at Qwen2.5-VL-3B's dimensions.

These need 20 GB of memory and 45 GB of disk. Each measurement is a process of its own.
"""

import json
import math
import shutil
import sys

import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import save_file

from tests import pretrained
from tests.commands import ROOT, run_plainly
from vagen_jax.models.loading.spec import ModelSpec
from vagen_jax.models.weight_table import weight_table

pytestmark = pytest.mark.full

PARAMETERS = 3_754_622_976
CONFIG = pretrained.QWEN_IDS | {
    "model_type": "qwen2_5_vl",
    "torch_dtype": "bfloat16",
    "tie_word_embeddings": True,
    "vocab_size": 151_936,
    "hidden_size": 2048,
    "intermediate_size": 11_008,
    "num_hidden_layers": 36,
    "num_attention_heads": 16,
    "num_key_value_heads": 2,
    "rms_norm_eps": 1e-6,
    "rope_theta": 1e6,
    "rope_scaling": {"type": "mrope", "mrope_section": [16, 24, 24]},
    "vision_config": {
        "depth": 32,
        "hidden_size": 1280,
        "intermediate_size": 3420,
        "num_heads": 16,
        "out_hidden_size": 2048,
        "patch_size": 14,
        "spatial_merge_size": 2,
        "temporal_patch_size": 2,
        "window_size": 112,
        "fullatt_block_indexes": [7, 15, 23, 31],
    },
}
LOAD = """
from pathlib import Path
from vagen_jax.config.resolve import resolve
from vagen_jax.collectors.device import DeviceCollector
collector = DeviceCollector.prepare(resolve("frozenlake", overrides=sys.argv[2:])[0])
policy = collector.model.initial_policy(collector.config.seed)
"""
SAVE = """
from vagen_jax.runs import ownership
from vagen_jax.runs.folder import RunFolder
from vagen_jax.runs.checkpoints import CheckpointStore
from vagen_jax.models.policy import trained_weights
run = RunFolder(Path(sys.argv[1]))
with ownership.claim(run, collector.config):
    ownership.start(run, collector.config, collector.model.spec, collector.dialogue.system_prompt)
    with CheckpointStore(run.checkpoints, keep=1) as store:
        store.save(0, {"policy": trained_weights(policy)})
"""
PLAY = """
from vagen_jax.envs_jax.levels.batches import generate_levels
from vagen_jax.rollout.sampling.keys import Phase, episode_seeds
seeds = episode_seeds(0, Phase.TRAINING, 0, 2)
played = collector.play(policy, generate_levels(collector.dialogue.env, "train", seeds), seeds)
assert played.format_valid[played.played].all() and played.reply.logprobs.min() < 0
"""
EXPORT = "from vagen_jax.cli import main; assert main(sys.argv[1:]) == 0"


def peak_gb(program, *arguments):
    report = "print(next(line for line in open('/proc/self/status') if 'VmHWM' in line))"
    command = [sys.executable, "-c", f"import sys\n{program}\n{report}", *map(str, arguments)]
    return int(run_plainly(command, cwd=ROOT).split()[-2]) * 1024 / 1e9


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("3b")
    pretrained.save_description("qwen2_5_vl", folder)
    (folder / "config.json").write_text(json.dumps(CONFIG))
    entries = list(weight_table(ModelSpec.load(folder).config).values())
    assert sum(math.prod(entry.shape) for entry in entries) == PARAMETERS
    noise = np.random.default_rng(0).normal(0, 0.02, 10_000_019).astype(jnp.bfloat16)
    where = {entry.published: f"part-{n % 4}.safetensors" for n, entry in enumerate(entries)}
    for file in set(where.values()):
        mine = [entry for entry in entries if where[entry.published] == file]
        save_file({entry.published: np.resize(noise, entry.shape) for entry in mine}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": where}))
    yield folder
    shutil.rmtree(folder)


def keys(model, *overrides):
    return pretrained.keys("qwen2_5_vl", f"model.name={model}", "train.batch_size=2", *overrides)


@pytest.mark.parametrize(
    ("overrides", "bytes_each"),
    [(["model.lora_rank=16", "model.dtype=bfloat16"], 2), ([], 4)],
    ids=["LoRA on bfloat16", "full, in float32"],
)
def test_loading_and_exporting(model, overrides, bytes_each, tmp_path):
    run, out = tmp_path / "run", tmp_path / "out"
    try:
        loading = peak_gb(LOAD, run, *keys(model, *overrides))
        peak_gb(LOAD + SAVE, run, *keys(model, *overrides))
        exporting = peak_gb(EXPORT, "export", "--run-dir", run, "--out", out)
        written = sum(file.stat().st_size for file in out.glob("*.safetensors"))
    finally:
        shutil.rmtree(tmp_path)
    size = bytes_each * PARAMETERS / 1e9
    print(f"model {size:.2f} GB, loading {loading:.2f} GB, exporting {exporting:.2f} GB")
    assert written == pytest.approx(4 * PARAMETERS, rel=1e-4)
    assert loading < size + 2
    assert exporting < 2 * PARAMETERS / 1e9


def test_a_short_rollout(model):
    overrides = "model.lora_rank=16", "model.image_pixels=112", "env.max_actions_per_step=1"
    peak = peak_gb(LOAD + PLAY, "unused", *keys(model, *overrides))
    print(f"two episodes of two turns in float32: {peak:.2f} GB")
    assert peak < 4 * PARAMETERS / 1e9 + 5
