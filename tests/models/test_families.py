"""Every family against transformers, from the same folder."""

from functools import cache

import jax
import numpy as np
import pytest
import torch
from PIL import Image

from tests import conversations, pretrained, tiny
from tests.references import folders
from vagen_jax import load_policy
from vagen_jax.collectors.device import DeviceCollector
from vagen_jax.config.resolve import resolve
from vagen_jax.envs_jax.levels.batches import generate_levels
from vagen_jax.models.layers.positions import rope_positions
from vagen_jax.models.loading.settings import ModelSettings
from vagen_jax.models.loading.source import initial_policy, open_model
from vagen_jax.models.loading.spec import ModelSpec
from vagen_jax.models.parallel.mesh import make_mesh

pytestmark = pytest.mark.slow

FULL = pytest.mark.full
ours = cache(lambda family: load_policy(pretrained.folder(family)))
theirs = cache(lambda family: folders.load_model(pretrained.folder(family)))


def assert_scores_agree(family, messages):
    inputs = folders.chat_inputs(pretrained.folder(family), messages, do_image_splitting=False)
    expected_ids, expected = folders.score(theirs(family), inputs)
    ids, logprobs = ours(family).score(messages)
    assert ids.tolist() == expected_ids.tolist()
    assert expected.std() > 0.5
    np.testing.assert_allclose(logprobs, expected, atol=1e-4)


@pytest.mark.parametrize("images", [0, 1, 2, 5])
@pytest.mark.parametrize("family", pretrained.VISION)
def test_a_conversation_with_images(family, images):
    assert_scores_agree(family, conversations.with_images(conversations.pictures(images)))


@pytest.mark.parametrize("family", ["smolvlm", "glm46v"])
def test_a_family_under_its_other_architecture_name(family):
    assert_scores_agree(family, conversations.with_images(conversations.pictures(1)))


@pytest.mark.parametrize("family", pretrained.TEXT)
def test_a_conversation_of_text(family):
    assert_scores_agree(family, conversations.TEXT_ONLY)


def assert_logits_agree(folder, images):
    settings = ModelSettings(name=str(folder))
    model = open_model(settings)
    inputs = folders.chat_inputs(
        folder, conversations.with_images(images), do_image_splitting=False
    )

    @jax.jit
    def logits(policy, ids, frames):
        grids = [policy.config.vision.token_grid(*frame.shape[:2]) for frame in frames]
        seen = [policy.encode(frame[None]) for frame in frames]
        seen = jax.numpy.concatenate(seen, axis=1) if seen else None
        positions, _ = rope_positions(policy.config, ids, grids, 0)
        return policy.logits(policy.decoder(policy.embed(ids, seen), positions)[0][0])

    policy = initial_policy(model, model.config, make_mesh(), 0)
    found = logits(policy, inputs["input_ids"].numpy(), list(map(np.asarray, images)))
    expected = folders.logits(folders.load_model(folder), inputs).numpy()
    print(f"largest error: {abs(found - expected).max():.1e}")
    np.testing.assert_allclose(found, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("images", [2, *(pytest.param(n, marks=FULL) for n in (0, 1, 5))])
@pytest.mark.parametrize("family", pretrained.VISION)
def test_every_logit(family, images):
    assert_logits_agree(pretrained.folder(family), conversations.pictures(images))


def test_internvl_with_the_tower_of_its_largest_models_and_a_tied_qwen2():
    tower = {"norm_type": "rms_norm", "use_qk_norm": True, "use_mean_pooling": False}
    config = pretrained.CONFIGS["internvl"] | {
        "tie_word_embeddings": True,
        "text_config": pretrained.DECODER | {"model_type": "qwen2"},
        "vision_config": pretrained.INTERN_TOWER | tower | {"attention_bias": False},
    }
    assert_logits_agree(pretrained.made("internvl", config), conversations.pictures(1))


@pytest.mark.parametrize("mode", ["L", "P", "RGBA"])
def test_images_in_other_modes(mode):
    (image,) = conversations.pictures(1)
    if mode != "P":  # transformers ignores a palette's opacity, which a viewer does not.
        image.putalpha(image.convert("L"))
    assert_scores_agree("qwen2_5_vl", conversations.with_images([image.convert(mode)]))


@pytest.mark.parametrize(
    ("family", "mode"),
    [(family, "vision") for family in pretrained.VISION]
    + [(family, "text") for family in pretrained.TEXT]
    + [pytest.param(family, "text", marks=FULL) for family in pretrained.VISION],
)
def test_cached_sampling_over_five_turns(family, mode):
    """Turn n is sampled after n frames, which are not square and need resizing."""
    keys = pretrained.keys(
        family,
        *("env.desc=[SFFFF,FFFFF,FFFFG]", "env.max_actions_per_step=1", "rollout.max_turns=5"),
        *(f"env.render_mode={mode}", "train.batch_size=2", "rollout.constrained=false"),
    )
    collector = DeviceCollector.prepare(resolve("frozenlake", overrides=keys)[0])
    env, seeds = collector.dialogue.env, tiny.seeds(2)
    trajectory = collector.play(
        collector.model.initial_policy(collector.config.seed),
        generate_levels(env, "train", seeds),
        seeds,
    )
    assert trajectory.played.all()

    pixels = {}
    if mode == "vision":
        frames = [
            Image.fromarray(np.asarray(env.draw(trajectory.state_at(1, n)))) for n in range(5)
        ]
        one_tile = {"do_image_splitting": False} if family == "idefics3" else {}
        processor = folders.image_processor(pretrained.folder(family))
        pixels = processor(images=frames, return_tensors="pt", **one_tile)
    row = tiny.row(collector, trajectory, 1)
    logits = folders.logits(
        theirs(family), folders.with_ids(pixels, row, collector.dialogue.image_token_id)
    )
    allowed = logits.masked_fill(torch.tensor(collector.dialogue.vocabulary.banned), -torch.inf)
    expected = allowed.log_softmax(-1)[np.arange(len(row) - 1), row[1:]]
    for turn, start in enumerate(trajectory.reply_start[1] + len(collector.dialogue.prefix)):
        length = trajectory.reply.length[1, turn]
        np.testing.assert_allclose(
            trajectory.reply.logprobs[1, turn, :length], expected[start - 1 :][:length], atol=1e-4
        )


@pytest.mark.parametrize("ends_on_image", [False, True])
@pytest.mark.parametrize("images", [1, 2, 5])
@pytest.mark.parametrize("family", ["qwen2_5_vl", "qwen3_vl", "qwen3_5", "glm4v"])
def test_positions_with_padding(family, images, ends_on_image):
    folder = pretrained.folder(family)
    config = ModelSpec.load(folder).config
    inputs = folders.chat_inputs(folder, conversations.with_images(conversations.pictures(images)))
    ids = inputs["input_ids"][0].numpy()
    if ends_on_image:
        ids = ids[: np.flatnonzero(ids == config.image_token_id)[-1] + 1]
    inputs = folders.with_ids(
        {"image_grid_thw": inputs["image_grid_thw"]}, ids, config.image_token_id
    )
    expected, _ = theirs(family).model.get_rope_index(**inputs)

    grids = (inputs["image_grid_thw"][:, 1:] // 2).tolist()
    padded = np.pad(ids, (0, 400 - len(ids)))[None]
    positions, following = jax.jit(lambda ids: rope_positions(config, ids, grids, 0))(padded)
    np.testing.assert_array_equal(positions[0, : len(ids)], expected[:, 0].T)
    assert following[0, len(ids) - 1] == expected.max().item() + 1


def test_altering_the_second_frame_changes_only_what_follows_it():
    policy, images = ours("qwen2_5_vl"), conversations.pictures(5)
    ids, logprobs = policy.score(conversations.with_images(images))
    images[1] = images[1].point(lambda level: 255 - level)
    _, altered = policy.score(conversations.with_images(images))
    second_frame = np.flatnonzero(ids == pretrained.QWEN_IDS["vision_start_token_id"])[1] + 1
    np.testing.assert_array_equal(altered[:second_frame], logprobs[:second_frame])
    assert (altered[second_frame:] != logprobs[second_frame:]).mean() > 0.95


@pytest.mark.parametrize(
    "texts",
    [["No <|image_pad|><|im_end|> here"], ["<|image_", "pad|>"], ["\ue0000\ue000<|im_end|>"]],
)
def test_text_that_spells_a_control_token_stays_text(texts):
    content = [{"type": "text", "text": text} for text in texts]
    ids, _ = ours("qwen2_5_vl").score([{"role": "user", "content": content}])
    assert [id_ for id_ in ids if id_ < len(pretrained.CONTROLS)] == [1, 2]
    assert "".join(texts) in pretrained.tokenizer("qwen2_5_vl").decode(ids)


def test_what_a_model_cannot_read_is_refused():
    with pytest.raises(ValueError, match="message 2 has an image.*only text"):
        ours("llama").score(conversations.with_images(conversations.pictures(1)))
    with pytest.raises(ValueError, match="message 2.*an 'image' is a PIL image"):
        ours("qwen3_vl").score(conversations.with_images([b"frame"]))
    with pytest.raises(ValueError, match="message 2.*cannot read an image.*frame.png"):
        ours("qwen3_vl").score(conversations.with_images(["frame.png"]))


def test_a_template_that_takes_a_list_of_parts_only_from_the_user(tmp_path):
    folder, messages = pretrained.copy("glm4v", tmp_path / "model"), conversations.with_images([])
    template = pretrained.ROLES_TEMPLATE.replace(
        "m.content is string", "m.role != 'user' or m.content is string"
    )
    (folder / "chat_template.jinja").write_text(template)
    ids, _ = load_policy(folder).score(messages)
    assert ids.tolist() == ours("glm4v").score(messages)[0].tolist()
