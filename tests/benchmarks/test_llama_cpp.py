"""llama.cpp's server runs the same model on the same episodes, or is left out."""

import shutil

import numpy as np
import pytest
import torch

from tests import pretrained
from vagen_jax.benchmarks import subprocesses
from vagen_jax.benchmarks.llama_cpp.smolvlm import rollouts, served_policy
from vagen_jax.benchmarks.models import compare
from vagen_jax.benchmarks.models.workload import PeerInputs, Workload
from vagen_jax.benchmarks.timing import Timing
from vagen_jax.benchmarks.torch_peers.smolvlm import SmolVLMPolicy

needs_server = pytest.mark.skipif(not shutil.which("llama-server"), reason="needs llama-server")


@pytest.fixture
def inputs():
    """Three episodes of two turns. Each turn has a frame of 16 tokens and a reply of 8."""
    random, vocabulary = np.random.default_rng(0), pretrained.DECODER["vocab_size"]
    image, wrapper, whole = map(
        pretrained.CONTROLS.index, ("<image>", "<fake_token_around_image>", "<global-img>")
    )
    system = random.integers(len(pretrained.CONTROLS), vocabulary, 40)
    turn = [20, 21, wrapper, whole, *[image] * 16, wrapper, 22, *[0] * 8]
    ids = np.tile([*system, *turn, *turn], (3, 1))
    return PeerInputs(
        ids=ids,
        positions=np.zeros((*ids.shape, 3), int),
        reply_slots=np.flatnonzero(ids[0] == 0).reshape(2, 8),
        frames=random.integers(0, 256, (3, 2, 64, 64, 3), np.uint8),
        banned=(np.arange(vocabulary) < len(pretrained.CONTROLS)) | (np.arange(vocabulary) > 200),
        prefix_tokens=len(system),
        system_prompt="",
        model_folder=str(pretrained.folder("idefics3")),
    )


def tokens_of(episodes):
    return np.array([[turn["tokens"] for turn in turns] for turns in episodes])


@pytest.mark.full
@needs_server
def test_the_server_says_what_transformers_says(inputs):
    slots = inputs.reply_slots
    with served_policy(inputs) as policy:
        policy.forget()
        greedy = policy.play(slots, temperature=0)
        policy.forget()
        sampled = policy.play(slots, n_probs=1)
    assert policy.server.process.poll() is not None

    reference = SmolVLMPolicy(inputs)
    episodes = reference.play(slots, keep_cache=True, greedy=True)
    np.testing.assert_array_equal(tokens_of(greedy), episodes.ids[:, slots])

    tokens = tokens_of(sampled)
    assert not inputs.banned[tokens].any()
    assert (tokens != tokens_of(greedy)).any()
    episodes.ids[:, slots] = torch.tensor(tokens)
    with torch.no_grad():
        logits = reference.logits(reference.hidden_states(episodes, slice(None))[:, slots - 1])
    expected = np.take_along_axis(logits.log_softmax(-1).numpy(), tokens[..., None], -1)
    said = [token for turns in sampled for t in turns for token in t["completion_probabilities"]]
    # llama.cpp looks the tower's GELU up in a float16 table.
    np.testing.assert_allclose([token["logprob"] for token in said], expected.ravel(), atol=5e-3)


@pytest.mark.full
@needs_server
def test_other_work_than_ours_is_refused(inputs):
    with served_policy(inputs) as policy:
        policy.forget()
        with pytest.raises(RuntimeError, match="other work than ours"):
            policy.play(inputs.reply_slots, cache_prompt=False)


@pytest.mark.full
@needs_server
@pytest.mark.parametrize("episodes", [1, 3])
def test_rounds_are_timed_with_the_servers_memory(inputs, episodes, tmp_path):
    file = str(tmp_path / "inputs.npz")
    inputs._replace(ids=inputs.ids[:episodes], frames=inputs.frames[:episodes]).save(file)
    [(name, timing)] = rollouts({"episodes": episodes}, file).items()
    assert name.startswith("llama.cpp")
    assert timing.low > 0
    assert 0 < timing.peak_gib < Timing.of([1]).with_costs().peak_gib


@pytest.mark.parametrize(
    ("gguf", "reason"), [(True, "llama-server is not on PATH"), (None, "gguf is not installed")]
)
def test_an_absent_peer_is_left_out_with_one_line(gguf, reason, monkeypatch, tmp_path, capsys):
    def measure(side, *needs, **arguments):
        if side.startswith("llama_cpp"):
            return subprocesses.measure(side, *needs, **arguments)
        return {"episodes": Timing.of([1])}

    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(subprocesses, "find_spec", lambda _: gguf)
    monkeypatch.setattr(compare, "measure", measure)
    rows = list(compare.measure_rollout(Workload(), with_peers=True))
    assert {row.peer_name.partition(",")[0] for row in rows} == {"transformers"}
    assert capsys.readouterr().out == f"leaving out a peer, since {reason}\n"
