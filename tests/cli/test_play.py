import io
import re

import numpy as np
import pytest
from PIL import Image

from tests import tiny
from tests.commands import run
from vagen_jax.envs_jax import make
from vagen_jax.errors import printable

BOARD = f"env.board={tiny.WIN_IN_FOUR.splitlines()}"


@pytest.fixture
def play(monkeypatch, capsys):
    def played(typed, *arguments, status=0):
        monkeypatch.setattr("sys.stdin", io.StringIO(typed))
        assert run("play", *arguments) == status
        printed = capsys.readouterr()
        return printed.out + printed.err

    return played


def test_a_person_reads_the_models_words_and_goes_through_its_parser(play):
    keys = "env.render_mode=text", "env.prompt_format=wm"
    printed = play("<answer>up\nright,right\n?\n", "sokoban", BOARD, *keys)
    collector = tiny.collector("env.render_mode=text")
    replies = "<answer>up", tiny.wm("right,right"), tiny.wm("down,down")
    row = collector.model.spec.tokenizer.decode(
        tiny.row(collector, tiny.play_replies(collector, tiny.WIN_IN_FOUR, replies), 0)
    )
    messages = re.findall(r"(?:system|user)\n(.*?)<\|im_end\|>", row, re.DOTALL)
    assert len(messages) == 4
    assert all(message in printed for message in messages)
    assert re.findall("^(?:> )?reward (.*)", printed, re.MULTILINE) == [
        "0; not in the format",
        "0.03",
        "1.03",
    ]
    assert printed.endswith("success; total reward 1.06\n")


def test_frames_are_drawn_pixel_for_pixel_and_saved(play, monkeypatch, tmp_path):
    for name, value in {
        "FORCE_COLOR": "1",
        "COLORTERM": "truecolor",
        "COLUMNS": "96",
        "TERM": "xterm",
    }.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("NO_COLOR", raising=False)
    printed, (env, _) = play("", "sokoban", BOARD, "--frames", tmp_path), make("sokoban")
    expected = env.draw(env.from_text(tiny.WIN_IN_FOUR))
    cells = re.findall(r"38;2;(\d+);(\d+);(\d+);48;2;(\d+);(\d+);(\d+)m▀", printed)
    drawn = np.array(cells, int).reshape(48, 96, 2, 3).swapaxes(1, 2).reshape(96, 96, 3)
    np.testing.assert_array_equal(drawn, expected)
    np.testing.assert_array_equal(Image.open(tmp_path / "frame_001.png"), expected)
    assert "already holds frames" in play("", "sokoban", "--frames", tmp_path, status=2)


def test_an_environment_needs_no_recipe(play):
    printed = play("hello\n", "tests.toys:NoExpert", "host.isolation=thread")
    assert "Hello." in printed
    assert "total reward 1" in printed
    assert "did you mean 'sokoban'" in play("", "sokobn", status=2)


def test_text_cannot_steer_the_terminal():
    assert printable("a\x1b[2J\x9b\r[red]\n\tb") == "a\\x1b[2J\\x9b\\r[red]\n\tb"
