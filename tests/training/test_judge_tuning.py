"""Fine-tuning a judge."""

import json

import jax
import numpy as np
import pytest
import torch

from tests import pretrained
from tests.commands import run
from tests.references import folders
from vagen_jax.envs_jax import make
from vagen_jax.judge.model.mesh import MeshModel
from vagen_jax.judge.model.questions import Extraction
from vagen_jax.judge.settings import JudgeConfig
from vagen_jax.rollout.record.batch import Targets
from vagen_jax.rollout.sampling.distribution import Distribution
from vagen_jax.training.judge_tuning import packed_rows
from vagen_jax.training.learner.losses import LossWeights, policy_gradients
from vagen_jax.training.learner.packing import TrainingData
from vagen_jax.training.learner.passes import Learner

pytestmark = pytest.mark.slow


def test_the_loss_is_transformers_own_on_the_answers_alone():
    folder, question = pretrained.folder("qwen2"), Extraction(make("sokoban")[0])
    judge = MeshModel(JudgeConfig(kind="mesh", model=str(folder)), question, jax.devices()[:1])
    transcript, prefix = judge.transcript, np.array(judge.transcript.prefix)
    rows = next(packed_rows(transcript, 0, count=2))

    ids = np.concatenate([np.tile(prefix, (2, 1)), rows.ids], axis=1)
    labels = np.full_like(ids, -100)
    for row, slots in enumerate(rows.slots):
        taught = len(prefix) + slots[rows.mask[row]]
        labels[row, taught] = ids[row, taught]
        # They are the assistant's turns, and nothing else.
        decode = pretrained.tokenizer("qwen2").decode
        turns = decode(rows.ids[row]).split("<|im_start|>assistant\n")[1:]
        said = "".join(turn[: turn.index("<|im_end|>")] + "<|im_end|>" for turn in turns)
        assert decode(ids[row, taught]) == said
    expected = folders.load_model(folder)(torch.tensor(ids), labels=torch.tensor(labels)).loss
    nothing_banned = np.zeros(judge.model_config.decoder.vocab_size, bool)
    learner = Learner(Distribution(nothing_banned), judge.mesh, microbatch_size=2)
    data = TrainingData(rows, Targets.supervised(rows.mask))
    inputs = judge.model, learner.microbatches(data, np.arange(2), 2), LossWeights(sft=1.0)
    loss = jax.jit(lambda *inputs: policy_gradients(learner, *inputs)[1]["loss"])(*inputs)
    assert float(loss) == pytest.approx(expected.item(), abs=1e-4)


def test_a_tuned_judge_is_a_folder_that_transformers_loads_and_has_learnt(tmp_path):
    base = pretrained.folder("qwen2")
    judge = "judge.kind=mesh", f"judge.model={base}", "judge.method=verdict", "judge.devices=1"
    tuning = "--tune", "--steps", 30, "--rows", 1, "--learning-rate", 1e-2, "--samples", 4
    assert run("judge", "--config", "sokoban", *judge, *tuning, "--out", tmp_path) == 0
    assert json.loads((tmp_path / "audit.json").read_text())["judged"] == 4

    def logprob_of_a_verdict(folder):
        messages = [{"role": "user", "content": "Note"}, {"role": "assistant", "content": "no"}]
        inputs = folders.chat_inputs(folder, messages)
        return folders.score(folders.load_model(folder), inputs)[1][-4:-1].sum()

    assert logprob_of_a_verdict(tmp_path) > logprob_of_a_verdict(base) + 3
