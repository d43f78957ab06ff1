"""`make gpu` reports what happened, however a part ends."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.commands import ROOT, plain_environment
from vagen_jax.benchmarks.gpu_check import gpu_tests, machine
from vagen_jax.benchmarks.gpu_check.command import main
from vagen_jax.benchmarks.gpu_check.parts import PARTS, REHEARSAL

pytestmark = pytest.mark.slow


@pytest.fixture
def check(tmp_path, monkeypatch):
    """Runs the command with stand-ins for some parts, and returns its status and its report."""

    def run(*options, card="a card", **parts):
        monkeypatch.setattr(machine, "card_name", lambda _: card)
        for name, function in parts.items():
            stand_in = PARTS[name]._replace(function=f"tests.gpu_check.parts:{function}")
            monkeypatch.setitem(PARTS, name, stand_in)
        file = tmp_path / "a report.json"
        status = main([f"--parts={','.join(parts)}", f"--report={file}", *options])
        return status, json.loads(file.read_text()) if file.exists() else None

    return run


def make_gpu(*variables):
    command = ["make", "gpu", "ARGS=", *variables]  # Not the ARGS of the make that runs the tests.
    return subprocess.run(
        command, cwd=ROOT, env=plain_environment(), capture_output=True, text=True
    )


def test_parts_go_on_after_a_failure_and_keep_what_they_had_found(check):
    status, report = check(tests="wrong", verify="raising", learn="crashing", judge="sound")
    tests, verify, learn, judge = report["parts"].values()
    assert status == 1
    assert list(report["summary"]["status"].values()) == [
        *("failed", "not run", "failed", "crashed", "not run", "not run", "passed", "not run")
    ]
    assert (tests["checks"][0]["passed"], tests["figures"]) == (False, {"gap": "NaN"})
    assert verify["figures"] == learn["figures"] == {"before": 1}
    assert verify["last_lines"][-1] == "RuntimeError: out of memory"
    assert judge["figures"] == {"is_rehearsal": False, "platforms": "cuda,cpu"}
    assert report["versions"].keys() >= {"python", "jax", "transformers"}
    assert (report["card"], report["rehearsal"]) == ("a card", False)


def test_a_part_that_runs_out_of_time_is_ended_with_its_children(check):
    status, report = check("--seconds=4", learn="hanging")
    assert (status, report["parts"]["learn"]["status"]) == (1, "timed out")
    state = Path(f"/proc/{report['parts']['learn']['figures']['child']}/stat")
    assert not state.exists() or ") Z " in state.read_text()


def test_a_signal_ends_the_part_and_starts_no_other(check):
    status, report = check(tests="terminating", verify="sound")
    assert (status, list(report["parts"])) == (1, ["tests"])
    assert report["parts"]["tests"]["status"] == "interrupted"


def test_parts_that_run_one_by_one_add_up_to_one_summary(check):
    status, report = check("--commit=abc", step="step")
    assert (status, report["commit"]) == (0, "abc")
    assert report["summary"]["step_seconds"] == {"value": 14, "target": 15, "met": True}

    status, report = check(rollout="rollout", judge="judge", peer="peer")
    summary = report["summary"]
    assert status == 0  # A missed target is a figure, not a failure.
    assert summary["step_seconds"] == {"value": 16, "target": 15, "met": False}
    assert summary["token_time_over_memory_limit"] == {"value": 2.5, "target": 2, "met": False}
    assert (summary["times_as_fast_as_pytorch"], summary["all_passed"]) == (3, False)

    _, report = check(peer="peer", card="another card")
    assert "times_as_fast_as_pytorch" not in report["summary"]


def test_a_rehearsal_says_so_meets_no_target_and_is_never_mixed_with_a_cards_report(check, capsys):
    status, report = check("--rehearsal", card="cpu", tests="sound", step="step")
    assert (status, report["rehearsal"]) == (0, True)
    assert "rehearsal" in report["note"]
    assert report["parts"]["tests"]["figures"] == {"is_rehearsal": True, "platforms": "cpu"}
    assert report["summary"]["step_seconds"]["met"] is None
    assert check(step="step") == (2, report)
    assert "is not the report of a GPU" in capsys.readouterr().err


def test_without_a_card_nothing_runs_and_the_report_says_why(check):
    status, report = check(card="cpu", tests="sound")
    assert (status, report["parts"]) == (2, {})
    assert "JAX sees no GPU" in report["error"]


def test_a_misspelt_part_is_refused(check, capsys):
    assert check("--parts=verfy") == (2, None)
    assert "did you mean 'verify'?" in capsys.readouterr().err


def test_a_bare_python_is_told_at_once_of_all_that_it_lacks(tmp_path):
    report = tmp_path / "it's `here`; too.json"
    ended = make_gpu(f"PYTHON={sys.executable} -S", "PARTS=learn peer", f"REPORT={report}")
    assert ended.returncode
    error = json.loads(report.read_text())["error"]
    assert error in ended.stderr
    assert {"jax", "pydantic-core", "gymnax", "peft", "cachetools"} <= set(error.split())
    assert "pytest" not in error


def test_each_gpu_test_becomes_a_check_even_if_a_later_one_kills_pytest(tmp_path, monkeypatch):
    (tmp_path / "test_some.py").write_text(
        "import os, pytest\n"
        "def test_sound(record_property): record_property('gap', 0.5)\n"
        "def test_wrong(): assert 1 == 2\n"
        "def test_skipped(): pytest.skip()\n"
        "def test_fatal(): os._exit(3)\n"
    )
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    sound, wrong, skipped, last = gpu_tests.run_tests(REHEARSAL, str(tmp_path))
    assert (sound.name, sound.passed, sound.detail[-7:]) == ("test_sound", True, "gap 0.5")
    assert (wrong.passed, skipped.passed) == (False, False)
    assert "assert 1 == 2" in wrong.detail
    assert last == ("pytest", False, "exit status 3")


@pytest.mark.full
def test_a_whole_rehearsal_passes(tmp_path):
    report = tmp_path / "report.json"
    ended = make_gpu(
        f"PYTHON={sys.executable}", "REHEARSAL=1", f"REPORT={report}", "ARGS=--seconds=1800"
    )
    assert ended.returncode == 0, ended.stdout + ended.stderr
    summary = json.loads(report.read_text())["summary"]
    assert summary["all_passed"]
    assert summary.keys() >= {"ms_per_token", "step_seconds", "times_as_fast_as_pytorch"}
