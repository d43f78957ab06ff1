"""The drawing task: its renderer's limits, DINOv2 against transformers, and its rewards."""

import json
import sys
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pytest
import torch
from PIL import Image
from transformers import BitImageProcessorPil, Dinov2Config, Dinov2Model

from tests.commands import run
from vagen_jax.envs_host.tasks.svg import rendering, similarity
from vagen_jax.envs_host.tasks.svg.dino import load_dino, mean_feature
from vagen_jax.envs_host.tasks.svg.rendering import find_svg, render
from vagen_jax.envs_host.workers.runner import EnvRunner

LEFT = '<rect width="4" height="8" fill="red"/>'


def svg(body):
    return f'<svg viewBox="0 0 8 8">{body}</svg>'


@pytest.fixture(scope="module")
def small_dino(tmp_path_factory):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    model = Dinov2Model(Dinov2Config(**sizes, image_size=518, patch_size=14))
    for weight in model.parameters():
        weight.data += 0.2 * torch.randn_like(weight)
    model.save_pretrained(folder := tmp_path_factory.mktemp("dino"))
    return str(folder)


def assert_matches_transformers(name, processor):
    picture = np.random.default_rng(0).integers(256, size=(256, 256, 3), dtype=np.uint8)
    picture[64:, 100:] = render(svg(LEFT))[64:, 100:]
    with torch.no_grad():
        inputs = processor(Image.fromarray(picture), return_tensors="pt")
        expected = Dinov2Model.from_pretrained(name)(**inputs).last_hidden_state[0].mean(0)
    np.testing.assert_allclose(mean_feature(load_dino(name), picture), expected, atol=1e-4)


def test_dino_matches_transformers(small_dino):
    norm = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
    assert_matches_transformers(
        small_dino, BitImageProcessorPil(size={"shortest_edge": 256}, **norm)
    )


@pytest.mark.full
def test_the_real_dino_matches_transformers(monkeypatch):
    monkeypatch.delenv("HF_HUB_OFFLINE")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    name = "facebook/dinov2-small"
    assert_matches_transformers(name, BitImageProcessorPil.from_pretrained(name))


def test_a_drawing_with_references_inside_itself():
    body = f'<defs><g id="a">{LEFT}</g></defs><use xlink:href="#a" x="4"/>'
    picture = render(svg(body))
    assert (picture[:, :128] == 255).all()
    assert (picture[:, 128:] == [255, 0, 0]).all()


def test_drawings_as_editors_write_them():
    blur = '<filter id="f"><feGaussianBlur stdDeviation="0"/></filter>'
    bodies = [
        f'<switch><foreignObject requiredExtensions="x"/><a href="x.html">{LEFT}</a></switch>',
        f'{blur}<g style="filter:url(#f)">{LEFT}</g>',
        f'<defs><g id="a">{LEFT}</g></defs><use href="#a" xlink:href="#a"/>',
        svg(LEFT),
    ]
    for body in bodies:
        picture = render(find_svg(f"First {svg(body)}, or else {svg('')}"))
        np.testing.assert_array_equal(picture, render(svg(LEFT)), body)


def test_a_background_alone_does_not_win(tmp_path):
    tile, runner = '<rect width="8" height="8" fill="blue"/>', EnvRunner()
    (tmp_path / "a.svg").write_text(
        svg(icon := f'{tile}<circle cx="4" cy="4" r="0.5" fill="red"/>')
    )
    runner.call("reset", "svg", {"folder": str(tmp_path), "dino_weight": 0}, 0)
    assert [answer(runner, body).done for body in (tile, icon)] == [False, True]
    runner.shutdown()


def test_no_file_that_a_drawing_names_is_opened(tmp_path):
    Image.new("RGB", (8, 8), "black").save(secret := tmp_path / "secret.png")
    size = 'width="8" height="8"'
    bodies = [
        f'<image href="{secret}" {size}/>',
        f'<s:image xmlns:s="http://www.w3.org/2000/svg" xlink:href="{secret}" {size}/>',
        f'<filter id="f"><feImage href="{secret}"/></filter>'
        f'<rect {size} fill="none" stroke="white" filter="url(#f)"/>',
    ]
    assert all((render(svg(body)) == 255).all() for body in bodies)
    entity = f'<!DOCTYPE svg [<!ENTITY e SYSTEM "{secret}">]>{svg("&e;")}'
    assert render(entity) is render(find_svg(entity)) is None


def test_a_drawing_past_a_limit_draws_nothing(monkeypatch):
    monkeypatch.setattr(rendering, "MAX_SECONDS", 1)
    levels = (f'<g id="a{n + 1}">' + f'<use href="#a{n}"/>' * 10 + "</g>" for n in range(9))
    bomb = f'<g id="a0" opacity=".5">{LEFT}</g>{"".join(levels)}'
    bodies = ["<g>", "<g/>" * 2001, " " * 2**16, "<g>" * 1500 + "</g>" * 1500, bomb]
    assert [render(svg(body)) for body in bodies] == [None] * 5


def test_edge_overlap_worked_by_hand():
    one, two = (render(svg(LEFT + more)) for more in ("", '<rect x="6" width="2" height="8"/>'))
    assert similarity.edge_overlap(one, two) == 0.5
    assert similarity.edge_overlap(one, rendering.blank()) == 0


@pytest.fixture
def folder(tmp_path):
    """One drawing, as an editor saves it."""
    head = '<?xml version="1.0"?>\r\n<!-- An icon -->\r\n<svg xmlns="http://www.w3.org/2000/svg"'
    (tmp_path / "icon.SVG").write_text(svg(LEFT).replace("<svg", head), encoding="utf-16")
    return tmp_path


def answer(runner, body):
    return runner.call("step", f"Like so</think><answer>{svg(body)}</answer>")


def test_an_episode_is_paid_for_what_its_last_drawing_adds_to_a_blank(small_dino, folder):
    config, runner = (
        {"folder": str(folder), "dino_model": small_dino, "format_reward": 0.5},
        EnvRunner(),
    )
    np.testing.assert_array_equal(
        runner.call("reset", "svg", config, 0).observation.images[0], render(svg(LEFT))
    )
    idle, near, broken = (
        runner.call("step", ""),
        answer(runner, LEFT.replace("red", "blue")),
        answer(runner, "<g>"),
    )
    assert (idle.reward, idle.done, idle.info["format_correct"]) == (0, False, False)
    assert (near.done, near.info["metrics"]["traj_metrics"]["structural"]) == (False, 1)
    assert near.reward > 0.75
    assert broken.reward == pytest.approx(0.5 - near.reward)
    won, blank_score = answer(runner, LEFT), idle.info["metrics"]["traj_metrics"]["score"]
    assert (won.done, won.reward) == (True, pytest.approx(1 - blank_score + 0.5 + 1))
    assert (
        "holds no SVG for the val"
        in runner.call("reset", "svg", config | {"split": "val"}, 0).cause
    )
    runner.shutdown()


def test_a_data_set_and_a_stand_in_for_dreamsim(tmp_path, monkeypatch):
    def dreamsim(pretrained, device, cache_dir):
        return lambda a, b: (a != b).float().mean(), lambda image: torch.tensor(np.array(image))

    monkeypatch.setitem(sys.modules, "dreamsim", SimpleNamespace(dreamsim=dreamsim))
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    (icons := tmp_path / "icons").mkdir()
    rows = ({"Filename": "a", "Svg": svg(body)} for body in ("", "<g>", LEFT, " " + LEFT))
    (icons / "train.jsonl").write_text("\n".join(map(json.dumps, rows)))
    weights = {"dino_weight": 0, "structural_weight": 0, "dreamsim_weight": 5, "format_reward": 0}
    runner = EnvRunner()
    runner.call("reset", "svg", {"dataset": str(icons)} | weights, 0)
    assert answer(runner, LEFT).reward == pytest.approx(1 + 1 / 3)  # Two channels of half of it.
    runner.shutdown()


def test_the_expert_wins_every_episode_through_the_evaluator(tmp_path):
    command = "evaluate", "--config", "svg", "--backend", "solver", "--out", tmp_path
    assert run(*command, "val.episodes=8", "env.config.shapes=3", "env.prompt_format=wm") == 0
    figures = json.loads((tmp_path / "summary.json").read_text())["metrics"]
    assert [figures[name] for name in ("success", "format_rate", "turns", "env_score")] == [1] * 4
