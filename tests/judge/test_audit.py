"""`vagen-jax judge`, and the descriptions that it measures with."""

import itertools
import json
from random import Random

import pytest

from tests.commands import run
from tests.fakes.fake_openai import completion, error
from vagen_jax.envs_jax import make
from vagen_jax.judge.games import facts_of
from vagen_jax.judge.model.samples import samples
from vagen_jax.judge.wording import Wording


def audited(out, *keys):
    assert run("judge", "--config", "sokoban", "--samples", 40, "--out", out, *keys) == 0
    lines = (out / "judgements.jsonl").read_text().splitlines()
    return json.loads((out / "audit.json").read_text()), list(map(json.loads, lines))


def verdicts_from(api):
    return "judge.kind=api", "judge.model=m", f"judge.base_url={api.url}", "judge.method=verdict"


def test_the_summary_follows_from_the_logged_judgements(tmp_path, capsys):
    summary, lines = audited(tmp_path)
    true, false = ([line["score"] == 1 for line in lines[first::2]] for first in (0, 1))
    assert summary["false_rejects"] == true.count(False) / 20
    assert summary["false_accepts"] == false.count(True) / 20
    assert summary["agreement"] == (true.count(True) + false.count(False)) / 40
    assert {"text", "truth", "answer", "score"} <= lines[0].keys()
    assert "warning" not in capsys.readouterr().out


def test_a_judge_that_accepts_everything_audits_at_chance(api, tmp_path, capsys):
    api.respond = lambda _: completion("yes")
    summary, _ = audited(tmp_path, *verdicts_from(api))
    assert [summary[key] for key in ("agreement", "false_accepts", "false_rejects")] == [0.5, 1, 0]
    assert "warning: the judge is near chance" in capsys.readouterr().out


def test_failures_are_counted_apart_from_errors(api, tmp_path):
    api.respond = lambda request: error(500) if len(request) % 2 else completion("no")
    summary, lines = audited(tmp_path, *verdicts_from(api), "judge.retries=0")
    failed = sum(line["score"] is None for line in lines)
    assert 0 < failed == 40 - summary["judged"]
    assert summary["failures"] == {"HTTP 500: no": failed}
    assert (summary["false_accepts"], summary["false_rejects"]) == (0, 1)


def test_a_refused_key_is_bad_input(api, tmp_path, capsys):
    api.respond = lambda _: error(401)
    assert run("judge", "--config", "sokoban", "--out", tmp_path / "out", *verdicts_from(api)) == 2
    assert "judge.api_key_env" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("notation", ["", "_symbolic", "_structured"])
def test_samples_are_true_and_false_by_turns_and_say_what_they_are_labelled(notation):
    env, _ = make("frozenlake", prompt_format="wm" + notation)
    drawn = list(itertools.islice(samples(env, "tuning", 0), 200))

    def alike(first, second):
        return sorted(first, key=str) == sorted(second, key=str)

    assert [alike(stated, case.truth) for case, stated in drawn] == [True, False] * 100
    # The rule reader is not perfect, but labels that were wrong would rarely meet it.
    assert sum(alike(facts_of(env).read(case.text), stated) for case, stated in drawn) > 150


def test_no_held_out_sentence_is_among_those_for_tuning():
    def sentences(name):
        templates = Wording(name, Random()).templates
        lists = [templates["asides"], *(v for voice in templates["voices"] for v in voice.values())]
        found = itertools.chain.from_iterable(each for each in lists if isinstance(each, list))
        return {text.lower().strip(" .") for text in found if "{" in text or text.count(" ") > 5}

    tuning, held_out = sentences("tuning"), sentences("held_out")
    assert min(len(tuning), len(held_out)) > 100
    assert not tuning & held_out
