"""A grid reaches Qwen with at least one image token for each cell."""

import json
from contextlib import closing
from dataclasses import replace
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from transformers import Qwen2VLImageProcessorPil

from tests import pretrained
from tests.commands import run
from tests.saved_runs import saved_run
from vagen_jax.collectors.opening import open_collector
from vagen_jax.config.resolve import resolve
from vagen_jax.models.loading.spec import ModelSpec
from vagen_jax.runs.folder import RunFolder

QWENS = ("qwen2_5_vl", "qwen3_vl", "qwen3_5")
HOST = "host.enabled=true", "host.isolation=thread"


@cache
def spec(family):
    return ModelSpec.load(pretrained.folder(family))


def tokens_by_transformers(processor, frame):
    image = Image.new("RGB", frame[::-1])
    _, rows, columns = processor(images=[image])["image_grid_thw"][0]
    return rows // processor.merge_size, columns // processor.merge_size


def token_grid(*keys, recipe="sokoban", model=None):
    config = resolve(recipe, "cpu", ["env.prompt_format=free_wm", "mesh.data=1", *keys])[0]
    config = config.changed(rollout={"max_reply_tokens": 200, "prompt": "short"})
    with closing(open_collector(config, model)) as collector:
        [grid] = collector.dialogue.frame_grids
    return grid


@settings(max_examples=60)
@given(
    family=st.sampled_from(QWENS[:2]),
    area=st.sampled_from([(56**2, 3584**2), (256**2, 4096**2), (56**2, 100**2)]),
    cells=st.tuples(st.integers(2, 12), st.integers(2, 12)),
    cell_pixels=st.integers(4, 70),
    other_frame=st.none() | st.tuples(st.integers(20, 300), st.integers(20, 300)),
)
def test_every_cell_gets_a_token_and_transformers_agrees(
    family, area, cells, cell_pixels, other_frame
):
    frame = other_frame or (cells[0] * cell_pixels, cells[1] * cell_pixels)
    bounds = dict(zip(("min_pixels", "max_pixels"), area, strict=True))
    model = replace(spec(family), image_json=spec(family).image_json | bounds)
    fitted = model.for_grid(frame, cells, align=other_frame is None)
    rows, columns = fitted.config.vision.token_grid(*frame)
    assert rows >= cells[0]
    assert columns >= cells[1]
    if other_frame is None:
        assert (rows, columns) == tuple(side * (rows // cells[0]) for side in cells)
    processor = Qwen2VLImageProcessorPil.from_dict(dict(fitted.image_json))
    assert tokens_by_transformers(processor, frame) == (rows, columns)


@pytest.mark.parametrize("family", QWENS)
def test_sokoban_has_one_token_for_each_cell(family):
    assert token_grid(f"model.name={pretrained.folder(family)}") == (6, 6)


@pytest.mark.parametrize(
    ("keys", "grid"),
    [
        (["env.dim_room=[5,8]"], (5, 8)),
        pytest.param(["env.cell_pixels=60"], (12, 12), marks=pytest.mark.full),
        (["model.image_pixels=112"], (4, 4)),
        (["model.name=nano", "env.cell_pixels=8"], (3, 3)),
        pytest.param(HOST, (6, 6), marks=pytest.mark.full),
    ],
)
def test_the_default_follows_the_board_and_yields_to_a_choice(keys, grid):
    assert token_grid("model.name=random:Qwen/Qwen2.5-VL-3B-Instruct", *keys) == grid


@pytest.mark.parametrize(
    ("keys", "side"), [([], 3), pytest.param(["model.image_pixels=56"], 2, marks=pytest.mark.full)]
)
def test_a_stored_run_and_its_export_keep_their_resolution(keys, side, tmp_path):
    saved_run(tmp_path / "run", pretrained.keys("qwen2_5_vl", "env.cell_pixels=20", *keys))
    assert run("export", "--run-dir", tmp_path / "run", "--out", tmp_path / "out") == 0
    image = json.loads((tmp_path / "out" / "preprocessor_config.json").read_text())
    processor = Qwen2VLImageProcessorPil.from_dict(image)
    assert tokens_by_transformers(processor, (60, 60)) == (side, side)
    # Even a board of another size, with no `model.image_pixels`, changes neither.
    stored = RunFolder(tmp_path / "run").read_model()
    assert token_grid(f"model.name={pretrained.folder('qwen2_5_vl')}", model=stored) == (side, side)
    assert token_grid(f"model.name={tmp_path / 'out'}") == (side, side)
