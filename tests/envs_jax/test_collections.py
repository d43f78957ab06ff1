"""Sokoban levels from files, as people write and save them."""

import hashlib
import itertools
import re
import tracemalloc

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vagen_jax.config.resolve import resolve
from vagen_jax.envs_jax import build, make
from vagen_jax.envs_jax.levels.batches import distinct_levels, generate_levels
from vagen_jax.envs_jax.sokoban.board import write_board
from vagen_jax.envs_jax.sokoban.collection import digest_of, read_collection
from vagen_jax.envs_jax.sokoban.env import Sokoban
from vagen_jax.errors import InputError

SMALL = ["#####", "#@$.#", "#####"]
RAGGED = ["  ####", "###  #", "#+ $ #", "#    ###", "#      #", "########"]
TWO_BOXES = ["######", "#@$.*#", "######"]
WALLED_IN = ["########", "#@$.####", *["########"] * 4]
FILE = "\n".join(
    [
        *("; A collection", "Author: no one #1", "", "####################", "", "# 1", *SMALL),
        *("Title: first", "Comment:", "#####", "#@ $#", "#####", "Comment-End:", "", "'Second'"),
        *(*RAGGED, "", "Level 3", *TWO_BOXES, "", ";4, the first again", *SMALL),
    ]
)


def boards(tmp_path, content, boxes=1):
    (tmp_path / "levels.txt").write_bytes(content.encode() if isinstance(content, str) else content)
    listed, others, _ = read_collection(str(tmp_path / "levels.txt"), boxes)
    levels = zip(listed.walls, listed.targets, listed.boxes, listed.player, strict=True)
    keys = "walls", "targets", "boxes", "player"
    return [
        write_board(listed.replace(**dict(zip(keys, each, strict=True)))) for each in levels
    ], others


def in_boards(change):
    return "\n".join(change(row) if row in SMALL + RAGGED else row for row in FILE.split("\n"))


@pytest.mark.parametrize(
    "content",
    [
        FILE,
        "\ufeff" + FILE.replace("\n", "\r\n") + "\r\n\r\n",
        FILE.replace("\n", "\r"),
        FILE.replace("\n", "\n\n"),
        FILE.encode("utf-16"),
        FILE.replace("Second", "Zweites Rätsel").encode("cp1252"),
        in_boards(lambda row: row.replace(" ", "-")),
        in_boards(lambda row: "   " + row.replace(" ", "_") + " \t"),
        in_boards(lambda row: row.translate(str.maketrans("@+$", "pPb"))),
        in_boards(lambda row: re.sub("#{3,}", lambda run: f"{len(run[0])}#", row)),
        FILE.replace("\n".join(SMALL), "5#|#@$.#|5#"),
        FILE.replace("\n".join(RAGGED), "2-4#|3#2-#|#+-$-#|#2(2-)3#|#6-#|2(4#)"),
        FILE.replace("#@$.#", "#@$.# ; nice"),
        in_boards(lambda row: row.replace(" ", "\xa0")),
        "Comment:\n" + FILE,
        "Title\n" + FILE.replace("'Second'\n", "").replace("\n", "\r\r\n"),
        "5#|#@$.#|5#\n\n" + "|".join(RAGGED) + "\n" + "|".join(TWO_BOXES),
    ],
    ids=[
        "plain",
        "BOM,CRLF",
        "CR",
        "spaced",
        "UTF-16",
        "cp1252",
        "dashes",
        "indented",
        "letters",
        "runs",
        "bars",
        "groups",
        "comment on a row",
        "no-break spaces",
        "open comment",
        "spaced and untitled",
        "a line each",
    ],
)
def test_every_spelling_gives_the_same_levels(content, tmp_path):
    ragged = ["  ####", "###  #", "#+ $ #", *RAGGED[3:]]
    assert boards(tmp_path, content) == (["\n".join(WALLED_IN), "\n".join(ragged)], 1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (FILE.replace("#+ $ #", "#+ X #"), "level at line 18: row 3 of the board holds 'X'"),
        (FILE.replace("#+ $ #", "#. $ #"), "level at line 18: the board needs one player"),
        (FILE.replace("#+ $ #", "#+ $  "), "level at line 18: the board's walls do not enclose"),
        (FILE.replace("#@$.*#", "#@ **#"), "level at line 26: the board is already solved"),
        (FILE.replace("#@$.#", "#@$.#x"), "level at line 7: row 2 of the board holds 'x'"),
        (FILE.replace("#@$.#", "#@ x#\n#$.x#"), "level at line 7: row 2 of the board holds 'x'"),
        (FILE.replace("#+ $ #", "#+ 3 $ #"), "level at line 18: row 3 of the board holds '3'"),
        (FILE + "\n\n5#|#@$x.#|5#", "level at line 35: row 1 of the board holds '5'"),
        (FILE + "\n\n70#\n#@$$..63-#\n70#", "level at line 35: the board is larger than the limit"),
        (FILE + "\n\n99(99#)|#@$.#", "level at line 35: the board is larger than the limit"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_a_faulty_level_is_left_out_and_named_with_its_line(content, message, tmp_path):
    found, _ = boards(tmp_path, content)
    assert set(found) <= {"\n".join(rows) for rows in (SMALL, WALLED_IN, RAGGED)}
    assert message in read_collection(str(tmp_path / "levels.txt"), 1).unusable[0]


def test_the_other_levels_play(tmp_path):
    (file := tmp_path / "two.xsb").write_text(
        "\n".join([*SMALL, "", "70#", "#@$$..63-#", "70#", "", "#####", "#@ *#", "#####"])
    )
    env, params = make("sokoban", levels=str(file), min_solution_steps=None, split_levels=False)
    assert env.to_text(env.reset(jax.random.key(0), params)[1]) == "\n".join(SMALL)
    assert env.note.splitlines() == [
        f"{file} gives 1 levels, and 2 that cannot be played are left out:",
        "  the level at line 5: the board is larger than the limit of 32x32",
        "  the level at line 9: the board is already solved",
    ]


def test_make_reads_a_level_file_again_after_an_edit(tmp_path):
    for rows in (SMALL, ["######", "#@ $.#", "######"]):
        (file := tmp_path / "levels.txt").write_text("\n".join(rows))
        env, params = make("sokoban", levels=str(file), split_levels=False)
        assert env.to_text(env.reset(jax.random.key(0), params)[1]).split("\n") == rows


def test_indentation_does_not_count_towards_a_boards_size(tmp_path):
    assert boards(tmp_path, "\n".join(" " * 40 + row for row in SMALL)) == (["\n".join(SMALL)], 0)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\n".join(TWO_BOXES), "has num_boxes=1; it has 1 with 2"),
        ("Nothing here\n", "holds no level"),
        ("99#|#@$.#|5#", "level at line 1: the board is larger than the limit of 32x32"),
        (b" " * (2**24 + 1), "larger than the limit of 16 MiB"),
        (b"\n" * 4_000_001, "limit of 4000000 lines"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_a_file_with_nothing_to_play_is_refused(content, message, tmp_path):
    with pytest.raises(ValueError, match=re.escape(message)):
        boards(tmp_path, content)


@pytest.mark.parametrize("gap", ["", "\n"], ids=["one board", "many"])
def test_counted_runs_are_not_written_out_past_the_limit(gap, tmp_path):
    """Each row of 4 KB stands for 5.7 MB."""
    content = (("#" + "99(99#)" * 580 + "@\n") * 2 + gap) * 20
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="larger than the limit of 32x32"):
            boards(tmp_path, content)
        assert tracemalloc.get_traced_memory()[1] < 2**25
    finally:
        tracemalloc.stop()


def test_the_digest_is_the_one_that_stored_configs_hold(tmp_path):
    (file := tmp_path / "levels.txt").write_text(FILE)
    spelt_out = "\n\n".join(map("\n".join, (SMALL, RAGGED, TWO_BOXES, SMALL)))
    assert digest_of(str(file)) == hashlib.sha256(spelt_out.encode()).hexdigest()[:16]


@given(st.text("#@+$*.-_ |()0129pB;x\n\r", max_size=60))
def test_no_damage_further_down_costs_a_good_level(tmp_path_factory, damage):
    found, _ = boards(tmp_path_factory.getbasetemp(), "\n".join([*SMALL, "", damage]))
    assert found[0].split("\n")[1].startswith("#@$.#")


@given(
    titles=st.lists(
        st.text(st.characters(codec="utf-8", exclude_characters="#*B"), max_size=12),
        min_size=3,
        max_size=3,
    )
)
def test_no_title_changes_a_level(titles, tmp_path_factory):
    parts = titles[0], *SMALL, f"\n{titles[1]};", *RAGGED, titles[2]
    found, _ = boards(tmp_path_factory.getbasetemp(), "\n".join(parts))
    assert found == ["\n".join(WALLED_IN), "\n".join(RAGGED)]


def corridors():
    """Sixty levels, of which each pair shares its walls and its target."""
    for length, target in itertools.product(range(8, 18), (3, 4, 5)):
        for row in ("#@$", "# @$"):
            row = row.ljust(target + 1) + "."
            yield "\n".join(["#" * length, row.ljust(length - 1) + "#", "#" * length])


def test_the_splits_share_no_layout_unless_told_to(tmp_path):
    (tmp_path / "levels.txt").write_text("\n\n".join(corridors()))
    env, _ = make("sokoban", levels=str(tmp_path / "levels.txt"))
    seeds = np.arange(2048).reshape(-1, 2)

    def layouts(split):
        drawn = generate_levels(env, split, seeds)
        return {
            (walls.tobytes(), int(t[0]))
            for walls, t in zip(drawn.walls, drawn.targets, strict=True)
        }

    assert (
        len(layouts("train")) + len(layouts("val")) == len(layouts("train") | layouts("val")) == 30
    )
    env, _ = make("sokoban", levels=str(tmp_path / "levels.txt"), split_levels=False)
    assert len(distinct_levels(env, "val", 60).walls) == 60


def test_a_config_notices_other_levels_but_not_another_way_of_saving_them(tmp_path):
    (file := tmp_path / "levels.txt").write_text(FILE)
    config = resolve("sokoban", overrides=[f"env.levels={file}"])[0]
    file.write_text(FILE.replace("\n", "\r\n").replace("Second", "Other"))
    assert (
        build(config.env).note
        == f"{file} gives 2 levels, and 1 with another number of boxes are left out"
    )
    file.write_text(FILE.replace("#+ $ #", "#+$  #"))
    with pytest.raises(ValueError, match="no longer holds the levels"):
        Sokoban(config.env, "train")


def test_so_does_an_entry_of_an_envs_file(tmp_path):
    (file := tmp_path / "levels.txt").write_text(FILE)
    entry = f"{{Name: Sokoban, n_envs: 2, Config: {{Levels: {file}}}}}"
    (envs := tmp_path / "envs.yaml").write_text(f"envs: [{entry}]")
    config = resolve("sokoban", overrides=[f"data.val={envs}"])[0]
    assert "gives 2 levels" in build(config.envs[-1]).note
    file.write_text(FILE.replace("#+ $ #", "#+$  #"))
    with pytest.raises(ValueError, match="no longer holds the levels"):
        Sokoban(config.envs[-1], "train")
