"""What only a GPU can show. `make gpu` runs these without the suite's CPU settings.

A rehearsal runs them on a CPU, with narrower models and XLA's attention in place of the kernels.
"""

from dataclasses import replace

import jax
import numpy as np
import pytest
from PIL import Image

from tests import random_attention, tiny
from tests.commands import SMALL_RUN, metrics, run
from tests.gpu.against_cpu import errors_and_norms, on_the_cpu
from vagen_jax import load_policy
from vagen_jax.benchmarks.gpu_check import stand_ins
from vagen_jax.benchmarks.gpu_check.parts import size_in_use
from vagen_jax.envs_jax import make
from vagen_jax.envs_jax.levels.batches import generate_levels
from vagen_jax.models.layers.kernel_choice import TOLERANCE, choose_kernel, kernel_error
from vagen_jax.models.loading.dimensions import shipped_spec
from vagen_jax.models.loading.settings import ModelSettings
from vagen_jax.models.loading.source import open_model
from vagen_jax.models.policy import split_weights
from vagen_jax.rollout.sampling.keys import Phase, episode_seeds
from vagen_jax.rollout.trajectory import Layout
from vagen_jax.runtime.verification.reference import reference_logprobs
from vagen_jax.training.learner.data import Bounds, Example, TrainingData
from vagen_jax.training.learner.passes import Learner

pytestmark = pytest.mark.gpu

SIZE = size_in_use()
LAYERS = 2


@pytest.fixture(autouse=True)
def _needs_a_gpu():
    assert jax.default_backend() == ("cpu" if SIZE.is_rehearsal else "gpu"), "run make gpu"


@pytest.mark.parametrize("attention", ["auto", "cudnn"])
def test_a_kernel_matches_attention_over_each_conversation_alone(attention, record_property):
    """On a Hopper GPU, `auto` is Mosaic."""
    config = replace(shipped_spec(stand_ins.POLICY_MODEL).config, dtype="bfloat16")
    config = replace(config, attention=choose_kernel(attention, config, jax.devices()[0]).name)
    record_property("kernel", config.attention)
    record_property("error", error := random_attention.worst_error(config, scale=4))
    assert error < 0.02
    for name in (stand_ins.POLICY_MODEL, "Qwen/Qwen2.5-VL-7B-Instruct"):
        assert kernel_error(replace(config, decoder=shipped_spec(name).config.decoder)) < TOLERANCE


@pytest.mark.parametrize(
    ("dtype", "attention", "statistic", "bound"),
    [("float32", "xla", np.max, 1e-4), ("bfloat16", "auto", np.mean, 0.05)],
    ids=["float32", "bfloat16"],
)
def test_cached_decoding_agrees_with_a_full_pass(
    dtype, attention, statistic, bound, record_property
):
    """With adapters that are not zero, and replies that end at different slots of the cache."""
    keys = f"model.dtype={dtype}", f"model.attention={attention}", "rollout.max_reply_tokens=200"
    small = "train.batch_size=4", "train.microbatch_size=4", "train.minibatch_size=4"
    collector = stand_ins.stand_in_collector(SIZE, *keys, *small, layers=LAYERS)
    drawn = stand_ins.drawn_on_device(collector.model.config, collector.model.mesh)
    seeds, gaps, are_ragged = episode_seeds(0, Phase.TRAINING, 0, 4), [], []
    # The first never stops. Whichever way the weights lean, one of the others often does.
    for factor in (0, 3, -3):
        policy = stand_ins.with_logit_scaled(drawn, collector.dialogue.vocabulary.stop_id, factor)
        trajectory = collector.play(policy, collector.training_levels(seeds), seeds)
        scores = tiny.scores(collector, policy, trajectory)
        differences = scores.logprobs - trajectory.reply.logprobs
        gaps += abs(differences[trajectory.loss_mask]).tolist()
        are_ragged.append(len(np.unique(trajectory.reply_start[:, -1])) > 1)
    record_property("gap", gap := float(statistic(gaps)))
    assert any(are_ragged)
    assert gap < bound


@pytest.mark.parametrize(
    ("scans", "widths", "attention"), [(False, 1, "auto"), (True, 2, "auto"), (False, 1, "cudnn")]
)
def test_gradients_agree_with_float32_on_the_cpu(scans, widths, attention, record_property):
    """Only the card has bfloat16, a kernel, remat and a shared prefix."""
    keys = f"model.attention={attention}", f"model.scan_layers={scans}"
    collector = stand_ins.stand_in_collector(SIZE, *keys, layers=LAYERS + 1)
    model, distribution = collector.model, collector.dialogue.distribution
    weights = split_weights(stand_ins.drawn_on_device(model.config, model.mesh))
    words = np.random.default_rng(0).choice(np.flatnonzero(~distribution.banned), (5, 380))
    rows = [[*words[0, :100], *own[: 380 - 30 * n]] for n, own in enumerate(words[1:])]
    examples = [Example(row, range(len(row) - 180, len(row))) for row in rows]
    bounds = Bounds.of(examples, 100).with_shares(scored=180, frames=0)
    data = TrainingData.of_examples(examples, bounds, Layout(bounds.slots))

    learner = Learner(distribution, model.config, model.mesh, 4, widths)
    plain = Learner(distribution, model.config, model.mesh, 1, share_prefix=False)
    by_array = errors_and_norms(learner, on_the_cpu(plain, scan_layers=False), weights, data)
    errors, norms = np.array([each for name, each in by_array.items() if ".lora_" in name]).T
    record_property("error", error := float(np.linalg.norm(errors) / np.linalg.norm(norms)))
    record_property("worst", worst := float((errors / norms).max()))
    assert len(norms) == 2 * 7 * (LAYERS + 1)
    assert error < 0.05
    assert worst < 0.2  # Where an array's terms mostly cancel, bfloat16 leaves few good bits.


def test_float32_on_the_card_agrees_with_transformers_on_the_cpu(tmp_path, record_property):
    """TF32 products would miss this bound by a wide margin."""
    stand_ins.save_stand_in(SIZE, LAYERS, tmp_path)
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(168, 140, 3), dtype="u1"))
    question = [{"type": "image", "image": image}, {"type": "text", "text": "Where is the box?"}]
    answer = "It is above you, and a little to the left."
    ids, ours = load_policy(tmp_path).score(
        [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
    )
    model = open_model(ModelSettings(name=str(tmp_path)))
    gap = float(abs(ours - reference_logprobs(model, tmp_path, ids, [image])).max())
    record_property("gap", gap)
    assert gap < 1e-4


@pytest.mark.parametrize("name", ["sokoban", "frozenlake"])
def test_a_seed_gives_the_same_level_and_frame_as_on_the_cpu(name):
    """Otherwise a validation set would depend on the hardware."""
    env, seeds = make(name)[0], episode_seeds(0, Phase.TRAINING, 0, 32)

    def drawn_on(device):
        with jax.default_device(device):
            levels = generate_levels(env, "train", seeds)
            return jax.device_get((levels, jax.jit(jax.vmap(env.draw))(levels)))

    here, on_cpu = drawn_on(jax.devices()[0]), drawn_on(jax.devices("cpu")[0])
    jax.tree.map(np.testing.assert_array_equal, here, on_cpu)


def test_a_run_with_a_judge_learns_and_resumes_on_the_accelerators_path(tmp_path, capsys):
    path = (
        "model.dtype=bfloat16",
        "model.attention=cudnn",
        "model.scan_layers=true",
        "model.layers=3",
    )
    judged = "judge.kind=mesh", "judge.model=nano", "judge.audit_samples=0", "env.prompt_format=wm"
    bridge = "env.desc=[HHH,SFG,HHH]", "train.learning_rate=1e-3", "rollout.max_reply_tokens=20"
    keys = "--preset", "cpu", *SMALL_RUN, *path, *judged, *bridge
    for steps in (30, 80):
        rarely = "train.save_every=50", "val.every=50", f"train.steps={steps}"
        assert run("train", "--run-dir", tmp_path, *keys, *rarely) == 0
    assert "resuming after step 30" in capsys.readouterr().out
    lines = metrics(tmp_path)
    assert max(line["train/logprob_gap_mean"] for line in lines) < 0.05
    first, last = (
        sum(each["train/success"] for each in part) for part in (lines[:10], lines[-10:])
    )
    assert last > first + 3
