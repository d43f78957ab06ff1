"""On-policy distillation, against what the teacher itself says of the same conversations."""

import json
import shutil
from contextlib import closing

import jax
import numpy as np
import pytest

from tests import pretrained, tiny, toys
from tests.commands import SMALL_RUN, metrics
from vagen_jax import InputError, Trainer, load_config
from vagen_jax.collectors.opening import open_collector
from vagen_jax.models.parameters import named_leaves
from vagen_jax.rollout.sampling.keys import Phase
from vagen_jax.training.distillation.as_text import with_states_as_text
from vagen_jax.training.learner import scoring
from vagen_jax.training.learner.data import TrainingData
from vagen_jax.training.learner.losses import LossWeights
from vagen_jax.training.step import training_data

pytestmark = pytest.mark.slow


def config(*keys):
    return load_config("frozenlake", *SMALL_RUN[2:], *keys)


def ready(trainer):
    return trainer.advantages(trainer.score(trainer.rollout()))


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    trainer = Trainer(config("seed=5", "train.steps=2"), folder := tmp_path_factory.mktemp("of"))
    trainer.fit()
    return trainer, folder


def test_the_advantage_is_the_teachers_log_prob_less_the_policys_alone_or_beside_the_reward(
    teacher,
):
    own, keys = teacher[0], (f"distill.teacher={teacher[1]}", "distill.coef=0.5", "distill.top_k=0")
    plain = ready(Trainer(config()))
    trajectory = plain.trajectory
    theirs = tiny.scores(own._collector, own.state.actor.policy, trajectory).logprobs
    taught = 0.5 * (theirs - trajectory.reply.logprobs) * trajectory.loss_mask
    assert abs(taught).max() > 0.1

    trainer = Trainer(config(*keys))
    alone, beside = ready(trainer), ready(Trainer(config(*keys, "distill.with_reward=true")))
    np.testing.assert_allclose(alone.targets.advantages, taught, atol=1e-6)
    np.testing.assert_allclose(
        beside.targets.advantages, plain.targets.advantages + taught, atol=1e-6
    )
    figures = trainer.update(alone)
    assert figures["train/teacher_kl"] == pytest.approx(-2 * taught[trajectory.loss_mask].mean())
    assert "train/value_loss" not in figures
    assert beside.targets.value_weights.any()


@pytest.mark.parametrize("logits_per_chunk", [None, 2**12])
def test_the_loss_and_its_gradient_are_those_of_the_whole_kl(
    teacher, logits_per_chunk, monkeypatch
):
    """A grammar leaves fewer choices than the teacher lists, so no token is left out."""
    if logits_per_chunk:
        monkeypatch.setattr(scoring, "LOGITS_PER_CHUNK", logits_per_chunk)
        jax.clear_caches()
    keys = "algorithm.entropy_coef=0", "algorithm.kl_coef=0", "env.render_mode=text"
    trainer = Trainer(config(f"distill.teacher={teacher[1]}", "distill.top_k=64", *keys))
    batch, student = ready(trainer), trainer.state.actor.policy
    data, distribution = training_data(trainer.config, batch), batch.dialogue.distribution
    width = max(len(each.ids) for each in data.conversations)
    ids = np.array([np.pad(each.ids, (0, width - len(each.ids))) for each in data.conversations])
    rows = np.concatenate([[n] * len(each.scored) for n, each in enumerate(data.conversations)])
    places, entries = (
        np.concatenate(each) for each in list(zip(*data.conversations, strict=True))[3:5]
    )
    allowed = distribution.allowed(
        data.labels.grammar_state[entries], data.labels.tokens_left[entries]
    )
    assert allowed.sum(-1).max() <= 64

    def logprobs(policy):
        positions = np.broadcast_to(np.arange(width)[:, None], (*ids.shape, 3))
        logits = policy.logits(policy.decoder(policy.embed(ids), positions)[0])[rows, places - 1]
        return jax.nn.log_softmax(jax.numpy.where(allowed, logits, -1e9))

    def whole_kl(policy):
        theirs = logprobs(teacher[0].state.actor.policy)
        each = (jax.numpy.exp(theirs) * (theirs - logprobs(policy))).sum(-1)
        return each.mean(where=batch.trajectory.loss_mask.ravel()[entries])

    expected, wanted = jax.jit(jax.value_and_grad(whole_kl))(student)
    weights = LossWeights.of(trainer.config)
    gradients, figures = tiny.gradients(trainer._learner, student, data, weights)
    assert figures["loss"] == figures["distill_loss"] == pytest.approx(float(expected), rel=1e-4)
    for name, gradient in named_leaves(wanted).items():
        np.testing.assert_allclose(
            gradients[name], gradient, atol=1e-4 * abs(gradient).max() + 1e-7
        )


@pytest.mark.full
@pytest.mark.parametrize(
    "keys",
    [
        "algorithm.estimator=gae distill.with_reward=true model.critic=separate train.staleness=1",
        "algorithm.estimator=grpo algorithm.loss=gspo host.enabled=true distill.state_as_text=true",
        "envrl.enabled=true self_imitation.coef=1 model.freeze_tower=true mesh.data=2 mesh.tp=2",
    ],
)
def test_it_combines_with_the_other_switches(keys, teacher):
    trainer = Trainer(config(f"distill.teacher={teacher[1]}", *keys.split()))
    figures = trainer.update(ready(trainer))
    assert 0 < figures["train/distill_loss"] < 10
    assert 0 < figures["train/grad_norm"] < np.inf


@pytest.mark.parametrize("top_k", [0, 16])
def test_the_policy_moves_towards_its_teacher(top_k, teacher):
    keys, seen = (
        (f"distill.top_k={top_k}", "train.steps=12", "train.warmup_steps=0", "val.every=12"),
        [],
    )
    Trainer(config(f"distill.teacher={teacher[1]}", *keys), callbacks=[seen.append]).fit()
    first, last = np.reshape([line["train/teacher_kl"] for line in seen[1:]], (4, 3)).mean(1)[
        [0, 3]
    ]
    assert last < 0.6 * first


def test_a_run_keeps_the_teacher_that_it_began_with(teacher, tmp_path):
    theirs, ours = shutil.copytree(teacher[1], tmp_path / "teacher"), tmp_path / "student"
    key, seen = f"distill.teacher={theirs}", []
    Trainer(config(key), callbacks=[seen.append]).fit()
    Trainer(config(key, "train.steps=2"), ours).fit()
    Trainer(config("seed=5"), theirs).fit()
    Trainer(config(key), ours).fit()
    assert metrics(ours)[-1]["train/teacher_kl"] == seen[-1]["train/teacher_kl"]

    shutil.rmtree(theirs)
    Trainer(config("seed=6", "train.steps=2"), theirs).fit()
    with pytest.raises(InputError, match="distill.teacher: it is no longer the one"):
        Trainer(config(key), ours)


WINDOW = "harness.name=no_concat", "harness.window=1"


def conversations(keys, as_text=False):
    """The ids and the scored ids of the scripted expert's conversations."""
    with closing(open_collector(tiny.config("mesh.data=1", "train.batch_size=8", *keys))) as own:
        batch = own.collect(own.demonstrate, Phase.TRAINING, 1, 8)
    data = TrainingData.of_episodes(batch.trajectory)
    data = with_states_as_text(data, batch, own.config) if as_text else data
    return batch, [
        (each.ids.tolist(), each.ids[each.scored].tolist()) for each in data.conversations
    ]


@pytest.mark.parametrize(
    "keys",
    [
        (),
        WINDOW,
        pytest.param(("host.enabled=true",), marks=pytest.mark.full),
        pytest.param(("host.enabled=true", *WINDOW), marks=pytest.mark.full),
    ],
)
def test_a_teacher_of_text_reads_the_very_tokens_of_the_games_text_mode(keys):
    assert conversations(keys, as_text=True)[1] == conversations((*keys, "env.render_mode=text"))[1]


@pytest.mark.full
def test_in_a_mix_each_game_gets_the_prompt_of_its_own_text_mode(tmp_path):
    def read(mode):
        games = [
            {"name": name, "n_envs": 8, "config": {"render_mode": mode}}
            for name in ("sokoban", "frozenlake")
        ]
        (file := tmp_path / "mix.yaml").write_text(json.dumps({"envs": games}))
        batch, found = conversations((f"data.train={file}",), as_text=mode == "vision")
        return {batch.dialogue.vocabulary.text_of(ids).split("Turn")[0] for ids, _ in found}

    assert len(prompts := read("vision")) == 2
    assert prompts == read("text")


def test_after_a_summary_the_teacher_reads_the_boards_that_follow_it():
    batch, rewritten = conversations(tiny.COMPACT, as_text=True)
    assert batch.trajectory.summary.length.any()
    text = "".join(batch.dialogue.vocabulary.text_of(ids) for ids, _ in rewritten)
    for history in batch.histories:
        for view in history.views[:-1]:
            text = text[text.index(view.text.replace("<image>", view.info["state_text"])) + 1 :]
    assert [scored for _, scored in rewritten] == [
        each for _, each in conversations(tiny.COMPACT)[1]
    ]


@pytest.mark.full
def test_a_larger_model_of_text_teaches_one_that_sees_frames():
    folder, keys = pretrained.folder("qwen2"), ("model.layers=2", "model.vision_layers=2")
    keys += f"model.name={pretrained.folder('qwen2_5_vl')}", f"distill.teacher={folder}"
    keys += "rollout.constrained=false", "rollout.max_reply_tokens=24"
    with pytest.raises(InputError, match="distill.state_as_text=true"):
        Trainer(config(*keys))
    batch = ready(Trainer(config(*keys, "distill.state_as_text=true")))
    data = TrainingData.of_episodes(batch.trajectory)
    first = with_states_as_text(data, batch, config(*keys)).conversations[0]
    import torch

    from tests.references import folders

    logits = folders.load_model(folder)(torch.tensor(first.ids[None])).logits[0].detach().numpy()
    allowed = np.flatnonzero(~batch.dialogue.vocabulary.banned)
    expected = logits - jax.nn.logsumexp(logits[:, allowed], axis=-1, keepdims=True)
    np.testing.assert_allclose(
        batch.baselines.teacher_logprobs.ravel()[first.entries],
        expected[first.scored - 1, first.ids[first.scored]],
        atol=1e-4,
    )


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ("distill.teacher=null distill.with_reward=true", "no use without distill.teacher"),
        ("control.shuffle_rewards=true", "no control"),
        ("model.critic=separate", "needs no critic"),
        ("model.words=[zebra,aardvark]", "needs the policy's vocabulary"),
        ("env.render_mode=text distill.state_as_text=true", "sees no frames"),
        ("distill.teacher=./nowhere", "distill.teacher: "),
    ],
)
def test_what_cannot_work_is_refused_at_start_up(keys, reason, teacher):
    with pytest.raises(InputError, match=reason):
        Trainer(config(f"distill.teacher={teacher[1]}", *keys.split()))


def test_frames_without_a_text_are_refused_at_start_up(teacher, tmp_path):
    (file := tmp_path / "own.yaml").write_text(
        f"env: {{name: {toys.__name__}:Gallery, config: {{images: 9}}}}"
    )
    keys = f"distill.teacher={teacher[1]}", "distill.state_as_text=true", "cold_start.steps=0"
    with pytest.raises(InputError, match="needs a text for each frame"):
        Trainer(load_config(file, *keys))
