"""One short run, as its page shows it in a real browser and as its loggers keep it."""

import json
import re
import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.commands import SMALL_RUN, metrics, run
from tests.evaluation.test_own_runs import four_runs
from vagen_jax.runs.logs import trackers
from vagen_jax.training import step

pytestmark = pytest.mark.slow

KEYS = (
    *SMALL_RUN,
    *("env.prompt_format=wm", "rollout.max_reply_tokens=20", "val.detailed_episodes=3"),
    *("wandb.project=tests", "wandb.mode=offline", "tensorboard.enabled=true"),
)
ATTACK = '</script><img src=x onerror="document.title=1"><!--<script>\u2028$data &amp;'
QUIET = "--disable-gpu --disable-quic --disable-background-networking --disable-component-update"


@pytest.fixture(scope="module")
def logged(tmp_path_factory):
    """Resumed once. With the advantages that each step's update was given."""
    folder, given = tmp_path_factory.mktemp("logged") / "run", {}

    def watched(config, batch, training_data=step.training_data):
        data = training_data(config, batch)
        advantages = data.labels.targets.advantages.reshape(batch.targets.advantages.shape)
        given[batch.step] = advantages, batch.trajectory
        return data

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(step, "training_data", watched)
        for steps in (2, 4):
            assert run("train", "--run-dir", folder, *KEYS, f"train.steps={steps}") == 0
    return folder, given


@pytest.fixture(scope="module")
def browser():
    found = next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    assert found, "these tests need Chromium on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found, args=QUIET.split())


@pytest.fixture
def view(browser, tmp_path):
    page, faults = browser.new_page(offline=True), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda request: request.url.startswith("file:") or faults.append(request))

    def opened(*folders):
        assert run("view", *folders, "--out", tmp_path / "view.html") == 0
        page.goto((tmp_path / "view.html").as_uri())
        return page

    yield opened
    page.close()
    assert faults == []


def lines_of(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def test_curves_of_two_runs_share_a_chart(logged, view, tmp_path):
    other = shutil.copytree(logged[0], tmp_path / "run", ignore=shutil.ignore_patterns("wandb"))
    with (other / "metrics.jsonl").open("a") as stream:
        stream.write('{"step": 5, "vers')  # It is still being written.
    page = view(logged[0], other)
    assert len(set(page.locator("#legend span").all_inner_texts())) == 2
    page.fill("#metric-filter", "train/loss")
    [first, second] = (each.get_attribute("points") for each in page.locator(".curve").all())
    heights = [float(point.split(",")[1]) for point in first.split()]
    losses = [line["train/loss"] for line in metrics(logged[0])]
    assert first == second
    assert np.corrcoef(heights, losses)[0, 1] == pytest.approx(-1)


def test_seeds_are_drawn_as_their_mean_above_a_table(view, tmp_path):
    page = view(*four_runs(tmp_path))
    assert "algorithm.clip=0.3 (mean of 2)" in page.inner_text("#legend")
    assert page.inner_text("figcaption output").split() == ["0.3", "0.8"]
    assert "+0.50" in page.inner_text("#comparison")


def test_tokens_are_coloured_by_the_advantages_of_the_update(logged, view):
    page, (advantages, trajectory) = view(logged[0]), logged[1][4]
    assert page.locator("#log option").first.inner_text() == "step 4, training"
    page.locator("#list button").nth(1).click()
    mask = trajectory.advantage_mask[1]
    tokens, expected = page.locator(".reply .token"), advantages[1][mask]
    colours = tokens.evaluate_all("all => all.map(each => getComputedStyle(each).backgroundColor)")
    red, _, blue, strength = np.array([re.findall(r"[\d.]+", each) for each in colours], float).T
    np.testing.assert_allclose(
        np.sign(blue - red) * strength, 0.6 * expected / abs(expected).max(), atol=0.006
    )
    assert page.locator(".token.forced").count() == (~trajectory.loss_mask[1][mask]).sum() > 0

    turn = lines_of(logged[0] / "episodes/train_000004.jsonl")[1]["turns"][0]
    assert page.locator(".reply").first.text_content() == turn["reply"] + "∎"
    assert page.locator(".turn img").first.evaluate("image => image.naturalWidth") == 48
    said, _ = turn["descriptions"]
    cells = page.locator("td").all_text_contents()[:4]
    assert cells == ["observation", said["text"], said["truth"], said["verdict"]]
    assert said["text"] in turn["reply"]
    assert "target" in said["truth"]


def test_filters_and_text_that_tries_to_be_markup(logged, view, tmp_path):
    records = lines_of(logged[0] / "episodes/val_000004.jsonl")[:3]
    for record, success, is_valid in zip(
        records, (True, False, None), (False, True, True), strict=True
    ):
        record |= {
            "success": success,
            "system": ATTACK,
            "final_frames": ["http://127.0.0.1:9/x.png"],
        }
        record["turns"][0] |= {"reply": ATTACK, "format_valid": is_valid, "actions": [ATTACK]}
    (folder := tmp_path / "<b>scores").mkdir()
    (folder / "episodes.jsonl").write_text("\ufeff" + "\r\n\r\n".join(map(json.dumps, records)))
    page = view(folder)
    assert page.locator(".reply").first.text_content() == ATTACK
    assert (page.title(), page.locator("b", has_text="scores").count()) == ("vagen-jax", 0)

    def listed():
        return [text.split()[0] for text in page.locator("#list button").all_inner_texts()]

    page.check("#failures")
    assert listed() == ["1", "2"]
    page.check("#bad-formats")
    assert (listed(), page.inner_text("#episode")) == ([], "No episode matches.")
    page.uncheck("#failures")
    assert listed() == ["0"]


def test_what_view_refuses(logged, tmp_path, capsys):
    (tmp_path / "mine.html").write_text("mine")
    assert run("view", logged[0], "--out", tmp_path / "mine.html") == 2
    assert (tmp_path / "mine.html").read_text() == "mine"
    assert run("view", tmp_path, "--out", tmp_path / "view.html") == 2
    (tmp_path / "metrics.jsonl").write_text('{"step": 0, "version": 1}\n{"step": \n')
    assert run("view", tmp_path, "--out", tmp_path / "view.html") == 2
    assert "metrics.jsonl, line 2: not valid JSON" in capsys.readouterr().err


def test_wandb_has_one_run_with_tables_of_images(logged):
    starts = sorted(logged[0].glob("wandb/offline-run-*"))
    assert [start.name.rpartition("-")[2] for start in starts] == [
        (logged[0] / "wandb_id.txt").read_text()
    ] * 2
    [file] = starts[1].glob("files/media/table/val/episodes_4_*.table.json")
    table, records = json.loads(file.read_text()), lines_of(logged[0] / "episodes/val_000004.jsonl")
    rows = [dict(zip(table["columns"], row, strict=True)) for row in table["data"]]
    assert [row["reply"] for row in rows] == [t["reply"] for r in records[:3] for t in r["turns"]]
    assert all(len(row["frames"]) == 1 for row in rows)


def test_tensorboard_has_each_step_once_with_its_episodes(logged):
    events = EventAccumulator(str(logged[0] / "tensorboard")).Reload()
    expected = [(line["step"], pytest.approx(line["train/loss"])) for line in metrics(logged[0])]
    assert [(event.step, event.value) for event in events.Scalars("train/loss")] == expected
    assert events.Images("val/episode_0")[-1].height == 48


def test_loggers_that_fail_do_not_stop_training(logged, tmp_path, monkeypatch, capsys):
    def broken(*arguments, **options):
        raise RuntimeError("down")

    folder = shutil.copytree(logged[0], tmp_path / "run", ignore=shutil.ignore_patterns("wandb"))
    monkeypatch.setattr(trackers, "_wandb", broken)
    monkeypatch.setattr("tensorboardX.record_writer.RecordWriter.flush", broken)
    assert run("train", "--run-dir", folder, *KEYS, "train.steps=9") == 0
    printed = capsys.readouterr().out
    assert "Weights & Biases could not start (RuntimeError: down)" in printed
    assert printed.count("TensorBoard could not log") == 3
    assert metrics(folder)[-1]["step"] == 9
