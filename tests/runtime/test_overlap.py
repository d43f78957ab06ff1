"""A task and its caller take turns."""

import pytest

from vagen_jax.runtime.overlap import Task, until


def test_each_side_runs_while_the_other_waits():
    said = []

    def work():
        for wanted in "ac":
            until(lambda wanted=wanted: wanted in said)
            said.append(chr(ord(wanted) + 1))
        return "done"

    task = Task(work)
    until(lambda: False)  # Outside `beside`, it returns at once.
    with task.beside():
        until(lambda: True)
        for ours, wanted in ("ab", "cd"):
            said.append(ours)
            until(lambda wanted=wanted: wanted in said)
    assert (said, task.result()) == (list("abcd"), "done")


def test_an_error_waits_for_whoever_wants_the_result():
    task = Task(lambda: 1 / 0)
    task.finish()
    with pytest.raises(ZeroDivisionError):
        task.result()


def test_a_task_that_is_cancelled_cleans_up_even_if_that_waits():
    said = []

    def work():
        try:
            until(lambda: False)
            said.append("went on")
        finally:
            until(lambda: False)
            said.append("cleaned up")

    Task(work).cancel()
    assert said == ["cleaned up"]
