"""Configs that are too large, numbers that would overflow, and secrets in error messages."""

import traceback

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vagen_jax.config.resolve import resolve
from vagen_jax.config.yaml_files import flatten, nest, read_keys
from vagen_jax.envs_host.tasks.svg.env import SvgConfig
from vagen_jax.envs_host.tasks.text_task import TextConfig
from vagen_jax.errors import InputError

SECRET = "hunter2"
REMOTE = "envs:\n  - name: RemoteEnv\n    n_envs: 1\n    config:\n      "


def refusal(*overrides, source="sokoban"):
    """Returns all that Python would print of the error, its causes included."""
    with pytest.raises(InputError) as raised:
        resolve(str(source), "cpu", overrides)
    return "".join(traceback.format_exception(raised.value))


def written(folder, text):
    (file := folder / "mine.yaml").write_text(text)
    return file


@pytest.mark.parametrize(
    "slip",
    [
        *("token: [@]", "token: {@}", "token: {value: @}", "token: *@", "token: !@"),
        *("token: !@!x", "token: !!int @", "token: !!float @", "- token: @", "token:@", "token @"),
        *("base_urls: [[http://me:@/]]", "base_urls: http://me:@", "base_urls: http://[@]"),
        *("base_urls: http://me:@/1", "served_config: [{token: @}]", "url_file: [@]"),
        "{[token, @]: 1, [token, @]: 2}",
    ],
)
def test_an_envs_files_secret_is_not_echoed(slip, tmp_path):
    file = written(tmp_path, REMOTE + slip.replace("@", SECRET))
    message = refusal(f"data.train={file}")
    assert "mine.yaml" in message
    assert SECRET not in message


@pytest.mark.parametrize(
    "slip",
    [
        *("env.config.token=[@", "env.config.token:@", "judge.api_key_env=[@]", "api.api_key={@}"),
        *("api={api_key:@}", "api=[{api_key: @}]", "api.extra_body=@", "host.url=http://me:@"),
        *("judge.base_url=[http://me:@]", "wandb=@"),
    ],
)
def test_nor_is_an_overrides(slip):
    message = refusal(slip.replace("@", SECRET))
    assert slip.partition("=")[0].partition(":")[0] in message
    assert SECRET not in message


def test_nor_is_a_secret_that_reads_as_a_number(tmp_path):
    file = written(tmp_path, REMOTE + "token: 8675309")
    assert "8675309" not in refusal(f"data.train={file}")


def aliases_in_a_chain():
    links = (f"a{n + 1}: &a{n + 1} [[[[[*a{n}]]]]]\n" for n in range(50))
    return "a0: &a0 1\n" + "".join(links)


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        (f"a: &a {'x' * 200_000}\nb: [{'*a,' * 2}]", "limit of 256 KiB"),
        (f"? {'a.' * 5000}a\n: 1", "limit of 256 characters"),
        (f"{'a.' * 100}a: {{{'a.' * 100}a: 1}}", "limit of 256 characters"),
        (f"{'a.' * 5000}a: 1", "limit of 256 characters"),
        (f"seed: 1\n{'a.' * 5000}a: 1", "limit of 256 characters"),
        (f"{'a.' * 100}a: 1", "limit of 8 levels"),
        (aliases_in_a_chain(), "limit of 8 levels"),
        (f"seed: 0x{'f' * 5000}", "limit of 256 characters"),
        (f"seed: 1{':1' * 500}.5", "limit of 256 characters"),
    ],
    ids=lambda text: text[:12],
)
def test_a_small_file_cannot_stand_for_a_huge_one(text, limit, tmp_path):
    with pytest.raises(InputError, match=f"mine.yaml.*{limit}"):
        read_keys(written(tmp_path, text))


def test_an_overrides_key_has_the_same_limit():
    assert "limit of 256 characters" in refusal(f"api.extra_body.{'a.' * 5000}a=1")


def test_merged_groups_add_no_depth(tmp_path):
    merges = "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}]}}\n" for n in range(12))
    assert read_keys(written(tmp_path, "a0: &a0 {b: 1}\n" + merges))["a12.b"] == 1


@pytest.mark.parametrize(
    ("recipe", "key"),
    [
        *(("sokoban", f"env.{key}_reward") for key in ("format", "success", "box")),
        *(("sokoban", f"rewards.{key}") for key in ("format_penalty", "planning", "explore")),
        *(("sokoban", f"algorithm.{key}") for key in ("kl_coef", "section_weights.answer")),
        *(("sokoban", f"judge.{key}") for key in ("state_estimation_reward", "repetition_penalty")),
        *(("sokoban", "env.step_penalty"), ("primitive_skill", "env.stage_reward")),
        *(("frozenlake", "env.format_reward"), ("navigation", "env.format_reward")),
    ],
)
def test_no_reward_can_overflow_float32(recipe, key):
    assert f"{key}: should be at most 1e12" in refusal(f"{key}=1e300", source=recipe)


@pytest.mark.parametrize("group", [SvgConfig, TextConfig])
def test_nor_can_a_benchmark_tasks(group):
    assert group.parse({"success_reward": 10**12}).success_reward == 1e12
    with pytest.raises(InputError, match="success_reward: should be at most 1e12"):
        group.parse({"success_reward": 10**12 + 1})


def test_a_limit_may_be_so_large_that_it_never_applies():
    config, _ = resolve("sokoban", "cpu", ["train.max_grad_norm=1e9", "api.deadline=1e9"])
    assert config.train.max_grad_norm == config.api.deadline == 1e9


@pytest.mark.parametrize(
    "override", ["env.format_reward=.nan", "api.extra_body.bias=[{a: .inf}]", "train.steps=1e300"]
)
def test_a_number_that_cannot_be_stored_is_refused_by_its_key(override):
    assert f"InputError: {'.'.join(override.split('=')[0].split('.')[:2])}" in refusal(override)


PIECES = [
    *("env", "api.extra_body.a", "seed", "data.val", "presets", "cpu", "name", "levels", "<<", "1"),
    *(": ", ": ", ": ", "\n", "\n  ", "- ", "? ", "[", "]", "{", "}", ", ", "&a ", "*a", "~", "."),
    *("!!set ", "!!binary ", "!!timestamp ", "!!omap ", "2020-13-01", ".inf", '"\\ud800"', "="),
]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=10))
def test_any_file_gives_a_config_or_one_short_line(tmp_path_factory, pieces):
    file = written(tmp_path_factory.getbasetemp(), "".join(pieces))
    try:
        said = resolve(str(file), "cpu")[1].partition("\n")[0]
    except InputError as error:
        said = str(error)
    assert said.isprintable()
    assert len(said) < 10_000


@given(st.recursive(st.integers(), lambda inner: st.dictionaries(st.text("ab", min_size=1), inner)))
def test_nesting_undoes_flattening(value):
    assert nest(dict(flatten({"top": value}))) == {"top": value}
