"""Fine-tuning a judge."""

import json

import jax
import numpy as np
import pytest
import torch

from tests import pretrained, tiny
from tests.commands import run
from tests.references import folders
from vagen_jax.envs_jax import make
from vagen_jax.judge.model.mesh import MeshModel
from vagen_jax.judge.model.questions import Extraction
from vagen_jax.judge.settings import JudgeConfig
from vagen_jax.rollout.sampling.distribution import Distribution
from vagen_jax.training.judge_tuning import packed_rows
from vagen_jax.training.learner.losses import LossWeights
from vagen_jax.training.learner.passes import Learner

pytestmark = pytest.mark.slow


def test_the_loss_is_transformers_own_on_the_answers_alone():
    folder, question = pretrained.folder("qwen2"), Extraction(make("sokoban")[0])
    judge = MeshModel(JudgeConfig(kind="mesh", model=str(folder)), question, jax.devices()[:1])
    transcript, prefix = judge.transcript, np.array(judge.transcript.prefix)
    rows = next(packed_rows(transcript, 0, count=2))

    ids = np.zeros((2, rows.bounds.longest), int)
    labels = np.full_like(ids, -100)
    for row, own in enumerate(rows.conversations):
        ids[row, : len(own.ids)], labels[row, own.scored] = own.ids, own.ids[own.scored]
        # They are the assistant's turns, and nothing else.
        decode = pretrained.tokenizer("qwen2").decode
        turns = decode(own.ids[len(prefix) :]).split("<|im_start|>assistant\n")[1:]
        said = "".join(turn[: turn.index("<|im_end|>")] + "<|im_end|>" for turn in turns)
        assert decode(own.ids[own.scored]) == said
    expected = folders.load_model(folder)(torch.tensor(ids), labels=torch.tensor(labels)).loss
    nothing_banned = np.zeros(judge.model_config.decoder.vocab_size, bool)
    learner = Learner(Distribution(nothing_banned), judge.model.config, judge.mesh, 2)
    loss = tiny.gradients(learner, judge.model, rows, LossWeights(sft=1.0))[1]["loss"]
    assert float(loss) == pytest.approx(expected.item(), abs=1e-4)


@pytest.mark.parametrize("family", ["qwen2", pytest.param("qwen3_moe", marks=pytest.mark.full)])
def test_a_tuned_judge_is_a_folder_that_transformers_loads_and_has_learnt(family, tmp_path):
    base = pretrained.folder(family)
    judge = "judge.kind=mesh", f"judge.model={base}", "judge.method=verdict", "judge.devices=1"
    tuning = "--tune", "--steps", 30, "--rows", 1, "--learning-rate", 1e-2, "--samples", 4
    assert run("judge", "--config", "sokoban", *judge, *tuning, "--out", tmp_path) == 0
    assert json.loads((tmp_path / "audit.json").read_text())["judged"] == 4

    def logprob_of_a_verdict(folder):
        messages = [{"role": "user", "content": "Note"}, {"role": "assistant", "content": "no"}]
        inputs = folders.chat_inputs(folder, messages)
        return folders.score(folders.load_model(folder), inputs)[1][-4:-1].sum()

    assert logprob_of_a_verdict(tmp_path) > logprob_of_a_verdict(base) + 3
