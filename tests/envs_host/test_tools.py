"""Tools answer a model's calls, whatever it writes, and the environment sees only its moves."""

import json
import time
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from transformers.utils import get_json_schema

from tests import toy_tools, toys
from vagen_jax import load_config
from vagen_jax.envs_host.settings import HostConfig
from vagen_jax.envs_host.tools.calls import find_calls
from vagen_jax.envs_host.tools.schemas import schemas_of
from vagen_jax.envs_host.workers.pool import Pool
from vagen_jax.errors import InputError
from vagen_jax.rollout.host.protocol import Task
from vagen_jax.tools import calculator, crop_and_zoom

OWN = "add", "total", "echo", "paint", "fail", "spin", "later"
TOOLS = (*(f"tests.toy_tools:{name}" for name in OWN), "vagen_jax.tools:crop_and_zoom")


def call(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def started(isolation="thread"):
    pool = Pool(HostConfig(isolation=isolation, tool_timeout=0.5))
    pool.reset([Task(toys.GALLERY, {}, 0, tools=TOOLS)])
    return closing(pool)


def results(pool, reply):
    outcome = pool.step({0: reply})[0]
    assert (outcome.reward, outcome.done) == (0, False)
    return [text for _, text in outcome.observation.messages]


@pytest.mark.parametrize("isolation", ["thread", "process"])
def test_calls_are_answered_in_order_and_take_no_step(isolation):
    with started(isolation) as pool:
        reply = f"up {call('add', first=2, second=3)} {call('paint', width=40, height=20)}"
        outcome = pool.step({0: reply})[0]
        assert outcome.observation.messages == (("tool", "5"), ("tool", "Here: <image> Done."))
        assert [image.shape for image in outcome.observation.images] == [(20, 40, 3)]
        zoomed = pool.step({0: call("crop_and_zoom", left=0, top=0, right=250, bottom=1000)})[0]
        assert [image.shape for image in zoomed.observation.images] == [(20, 10, 3)]
        move = pool.step({0: "up"})[0]
        assert (move.reward, move.observation.text[:6]) == (1, "Turn 1")


@pytest.mark.parametrize(
    "reply",
    [
        call("total", numbers=[1, 2.5], unit="km"),
        '<tool_call>{"name": "total", "arguments": '
        '"{\\"numbers\\": [1, 2.5], \\"unit\\": \\"km\\"}"}</tool_call>',
        '{"name": "total", "parameters": {"numbers": [1, 2.5], "unit": "km"}}',
        "<tool_call>\n<function=total>\n<parameter=numbers>\n[1, 2.5]\n</parameter>\n"
        "<parameter=unit>\nkm\n</parameter>\n</function>\n</tool_call>",
        "<tool_call>total\n<arg_key>numbers</arg_key>\n<arg_value>[1, 2.5]</arg_value>\n"
        "<arg_key>unit</arg_key>\n<arg_value>km</arg_value>\n</tool_call>",
        f"<think>Or {call('fail')}?</think>{call('total', numbers=[1, 2.5], unit='km')}",
    ],
    ids=["Qwen", "arguments as text", "Llama", "Qwen3.5", "GLM", "after a thought"],
)
def test_each_templates_way_of_calling_is_read(reply):
    with started() as pool:
        assert results(pool, reply) == ['{"km": 3.5}']


@pytest.mark.parametrize(
    ("reply", "told"),
    [
        (call("subtract"), "there is no tool 'subtract', only add, total"),
        (call("add"), "missing a required argument: 'first'"),
        (call("add", first="two"), "first: Input should be a valid integer"),
        (call("add", first=1, third=1), "add has no argument 'third'"),
        (call("crop_and_zoom", images=[]), "has no argument 'images'"),
        (call("crop_and_zoom", left=0, top=0, right=9, bottom=9), "there is no picture 1"),
        ("<tool_call>{add(1)}</tool_call>", "not a JSON object"),
        ("<tool_call>" + "[" * 100_000 + "</tool_call>", "not a JSON object"),
        (call("add", first=1)[:-3], "lacks its </tool_call>"),
        (call("add", first=1) * 9, "may make 8 calls"),
        (call("fail"), "KeyError: 'door'"),
        (call("paint", width=0, height=5), "a picture may have"),
        (call("echo", text="<image>\ud800"), "[image]?"),
        (call("echo", text="a" * 20_000), "a [cut short]"),
        (call("later", text="soon"), "SOON"),
    ],
    ids=range(15),
)
def test_whatever_goes_wrong_goes_back_as_text(reply, told):
    with started() as pool:
        [result] = results(pool, reply)
        assert told in result
        assert results(pool, call("add", first=1)) == ["2"]


def test_a_tool_that_never_ends_is_reported_and_stopped():
    with started() as pool:
        assert results(pool, call("spin")) == ["TimeoutError: the tool took too long"]
        time.sleep(0.2)
        spins = len(toy_tools.spins)
        time.sleep(0.1)
        assert len(toy_tools.spins) == spins > 0


@given(
    st.lists(st.sampled_from(["<tool_call>", "</tool_call>", "<function=a>", "{", "}", '"', "a"]))
)
def test_any_reply_has_one_call_for_each_opening_tag(pieces):
    assert len(find_calls("".join(pieces))) == pieces.count("<tool_call>")


def test_schemas_are_those_of_transformers_but_for_what_it_would_refuse():
    paths = ["tests.toy_tools:total", "tests.toy_tools:add", "vagen_jax.tools:crop_and_zoom"]
    whole, brief, zoom = json.loads(schemas_of(paths))
    assert whole == get_json_schema(toy_tools.total)
    assert brief["function"]["parameters"]["required"] == ["first"]
    assert "images" not in zoom["function"]["parameters"]["properties"]


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["undocumented"], "needs a docstring"),
        (["untyped"], "missing a type hint"),
        (["add", "add"], "the same name"),
        (["absent"], "cannot import"),
    ],
)
def test_a_bad_tool_is_refused(names, cause):
    with pytest.raises(InputError, match=cause):
        schemas_of([f"tests.toy_tools:{name}" for name in names])


def test_the_config_refuses_what_cannot_work_and_leaves_a_classes_own_key_alone():
    with pytest.raises(InputError, match="should list import paths"):
        load_config("dataset", "env.config.tools=[calculator]")
    with pytest.raises(InputError, match="forbid every tool call"):
        load_config("dataset", "env.config.tools=[a:b]", "rollout.constrained=true")
    env = load_config("dataset", f"env.name={toys.GALLERY}", "env.config.tools=[hammer]").env
    assert (env.tools, env.own_config) == ((), {"tools": ["hammer"]})


SUMS = st.recursive(
    st.integers(1, 99).map(str),
    lambda inner: st.tuples(inner, st.sampled_from("+-*"), inner).map(
        "({0[0]}{0[1]}{0[2]})".format
    ),
)


@given(SUMS)
def test_the_calculator_agrees_with_python(expression):
    assert calculator(expression) == str(eval(expression))


def test_the_calculator_knows_powers_and_functions():
    assert list(map(calculator, ["2^10", "sqrt(2)*sqrt(2)", "-7 // 2", "cos(pi)"])) == [
        *("1024", "2", "-4", "-1")
    ]


@pytest.mark.parametrize(
    "expression", ["__import__('os')", "(1).real", "'a' * 9", "9^9^9", "(-1)^0.5", "1e999", "x"]
)
def test_the_calculator_does_nothing_but_arithmetic(expression):
    with pytest.raises(ValueError, match=r"not arithmetic|too large|not a real"):
        calculator(expression)


def test_a_zoom_enlarges_just_that_part_from_the_original():
    pixels = np.zeros((300, 400, 3), np.uint8)
    pixels[150:, 300:] = 200
    zoomed = np.asarray(crop_and_zoom([Image.fromarray(pixels)], 750, 500, 1000, 1000))
    assert zoomed.shape == (300, 200, 3)
    assert (zoomed[5:, 5:] == 200).all()
