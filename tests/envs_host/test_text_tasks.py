"""ALFWorld, ScienceWorld and the shop: an expert wins, an idler does not, and the rules hold."""

import json
import random
import sys
from pathlib import Path

import pytest

from tests.commands import metrics, run
from vagen_jax.envs_host.tasks import scienceworld
from vagen_jax.envs_host.tasks.alfworld.generator import TYPES, generate_game
from vagen_jax.envs_host.tasks.webshop.generator import generate_catalogue
from vagen_jax.envs_host.tasks.webshop.goals import draw_goal, score
from vagen_jax.envs_host.workers.runner import EnvRunner
from vagen_jax.rollout.host.protocol import Failure


@pytest.fixture(autouse=True)
def _no_official_games(tmp_path, monkeypatch):
    monkeypatch.setenv("ALFWORLD_DATA", str(tmp_path))


@pytest.fixture
def runner():
    runner = EnvRunner()
    yield runner
    runner.shutdown()


def give(runner, *commands):
    return [runner.call("step", f"<think>hm</think><action>{each}</action>") for each in commands][
        -1
    ]


def follow_expert(runner, turns):
    for _ in range(turns):
        outcome = runner.call("step", runner.call("expert_reply"))
        assert outcome.info["format_correct"]
        if outcome.done:
            break
    return outcome


def task_of(opening):
    return opening.system.text.rpartition("Task: ")[2]


def solver(tmp_path, recipe, *overrides):
    command = "evaluate", "--config", recipe, "--backend", "solver", "--out", tmp_path / "out"
    assert run(*command, *overrides) == 0
    return json.loads((tmp_path / "out" / "summary.json").read_text())


def test_the_shops_expert_wins_through_the_evaluator_and_an_idler_never(tmp_path, runner):
    keys = "val.episodes=64", "rollout.max_turns=15"  # Fewer of its products are validation's.
    shop = "env.config.products=200", "env.config.page_size=10"
    summary = solver(tmp_path, "webshop_envrl", *keys, *shop)
    assert (summary["success_rate"], summary["n_episodes"]) == (1, 43)
    assert summary["metrics"]["reward"] == 10
    runner.call("reset", "webshop", {}, 0)
    for idle in ("", "click[buy now]", "search[<image> zzz]", "click[next >]"):
        assert give(runner, idle)[1:3] == (0, False)


def test_in_the_generated_shop_another_kind_of_product_scores_nothing():
    products, rng = generate_catalogue(200), random.Random(0)
    for wanted in products[:20]:
        goal = draw_goal(wanted, rng)
        assert score(goal, wanted, goal.options) == 1
        assert not any(score(goal, p, goal.options) for p in products if p.kind != wanted.kind)


def item(asin, name, query, shelf, price, **options):
    listed = {name: [{"value": each} for each in values] for name, values in options.items()}
    return {
        **{"asin": asin, "name": name, "query": query, "product_category": shelf, "pricing": price},
        **{"full_description": "Any goods.", "small_description": "Hand wash"},
        "customization_options": listed | {"Style": None} if options else "",
    }


@pytest.fixture
def shop(tmp_path):
    """In WebShop's layout, with one goal: a warm wool scarf in navy blue, for under $20 to $50."""
    items = [
        item(
            "B01",
            "Soft Wool Scarf",
            "scarves",
            "Fashion › Scarves",
            "$12.99",
            Color=["Navy Blue", "Red/Tan"],
        ),
        item("B02", "Silk Scarf, warm", "shawls", "Gifts", "$1,200.00 - $1,300.00"),
        item("B03", "Steel Kettle", "kettles", "Home", ""),
        item("B01", "A repeat", "", "", ""),
        {"asin": "nan"},
    ]
    wish = {
        "instruction": "i want a scarf.",
        "instruction_attributes": ["warm", "pure wool", "hand wash"],
    }
    files = {
        "items_shuffle_1000.json": items,
        "items_ins_v2_1000.json": {"B01": {"attributes": ["wool, pure", "warm"]}, "B02": {}},
        "items_human_ins.json": {"B01": [wish | {"instruction_options": ["blue navy"]}]},
    }
    for name, content in files.items():
        (tmp_path / name).write_text("\ufeff" + json.dumps(content, indent=1), newline="\r\n")
    return {"data": str(tmp_path), "human_goals": True, "page_size": 2, "split": "val"}


@pytest.mark.parametrize(
    ("clicks", "paid"),
    [
        (["b01", "red | tan", "navy blue"], 1),
        (["b01", "navy blue", "features", "< prev"], 1),
        (["b01", "navy blue", "red | tan"], 4 / 5),
        (["b01", "navy blue", "< prev", "b01"], 4 / 5),
        (["b02"], 2 / 5),  # A third of the title is shared, and two attributes are in its text.
        (["next >", "b03"], 0),
    ],
)
def test_purchases_worked_by_hand(runner, shop, clicks, paid):
    assert task_of(runner.call("reset", "webshop", shop, 0)).startswith(
        "i want a scarf, for under $"
    )
    assert "Page 1, of 3 results" in give(runner, "Search[Scarf goods]").observation.text
    outcome = give(runner, *(f"click[{label}]" for label in clicks), "click[Buy Now]")
    assert outcome.info["metrics"]["traj_metrics"]["score"] == pytest.approx(paid)
    assert (outcome.reward, outcome.done) == (10 * (paid == 1), True)


@pytest.mark.parametrize(
    ("content", "cause"),
    [("[", "cannot read"), ("{}", "should hold a JSON list"), ('[{"asin": "B"}]', "item 1")],
)
def test_a_bad_catalogue(runner, shop, content, cause):
    Path(shop["data"], "items_shuffle_1000.json").write_text(content)
    assert cause in runner.call("reset", "webshop", shop, 0).cause


def test_a_missing_extra_names_its_install_command(runner, monkeypatch):
    monkeypatch.setitem(sys.modules, "bm25s", None)
    assert "pip install '.[webshop]'" in runner.call("reset", "webshop", {"products": 11}, 0).cause


def test_scienceworlds_gold_path_wins_and_a_wrong_focus_loses(runner):
    config = {
        "level": "L2",
        "tasks": ["find-plant", "boil"],
        "split": "val",
        "prompt_format": "rlvmr",
    }
    assert "find a(n) plant" in task_of(runner.call("reset", "scienceworld", config, 0))
    assert follow_expert(runner, 30)[1:3] == (10, True)
    runner.call("reset", "scienceworld", config, 0)
    assert [give(runner, each)[1:3] for each in ("", "task")] == [(0, False)] * 2
    idle = give(runner, "dance")
    assert (idle.done, idle.info["metrics"]["turn_metrics"]) == (
        False,
        {"action_is_effective": False},
    )
    assert give(runner, "focus on air")[1:3] == (0, True)


def test_scienceworlds_question_offers_its_numbers(runner):
    runner.call("reset", "scienceworld", {"tasks": ["boil"], "split": "val"}, 0)
    asked = give(runner, "teleport to art studio", "look at cup")
    assert asked.observation.text.startswith("Ambiguous request")
    assert asked.observation.text.endswith("Commands: 0, 1, 2")
    assert asked.info["admissible_actions"] == ["0", "1", "2"]
    assert "look around" in give(runner, "0").info["admissible_actions"]


@pytest.mark.full
def test_scienceworlds_splits_have_rlvmrs_sizes_and_a_dead_jvm_costs_one_episode(runner):
    def size(level, split, **more):
        opening = runner.call("reset", "scienceworld", {"level": level, "split": split, **more}, 0)
        return opening.info["split_size"]

    sizes = [size(level, split) for level in ("L0", "L1", "L2") for split in ("train", "val")]
    assert sizes == [3322, 1661, 3322, 1684, 2242, 549]
    (jvm := scienceworld._per_worker.world._gateway.java_process).kill()
    jvm.wait()
    assert isinstance(give(runner, "look around"), Failure)
    assert size("L0", "val", tasks=["boil"])


@pytest.mark.full
def test_scienceworlds_expert_wins_whatever_fits_the_turn_limit(tmp_path):
    keys = "env.config.tasks=[]", "val.episodes=16", "rollout.max_turns=30", "host.max_open=1"
    figures = solver(tmp_path, "scienceworld_rlvmr", *keys)["metrics"]
    assert figures["success"] > 0.3
    assert figures["success"] + figures["stop_turn_limit"] == 1
    assert figures["environment_errors"] == 0


@pytest.mark.full
def test_alfworlds_planner_wins_every_type_and_an_idler_none(tmp_path, runner):
    summary = solver(tmp_path, "alfworld_rlvmr", "val.episodes=12", "host.max_open=1")
    assert (summary["success_rate"], summary["n_episodes"]) == (1, 12)
    for seed, word in enumerate(["put a", "desklamp", "clean", "hot", "cool", "two"]):
        assert word in task_of(runner.call("reset", "alfworld", {}, seed))
        assert give(runner, "look", "take it")[1:3] == (0, False)


@pytest.mark.full
def test_official_games_are_taken_by_split_and_type(tmp_path, runner):
    from alfworld import info

    domain, grammar = (
        Path(each).read_text() for each in (info.ALFRED_PDDL_PATH, info.ALFRED_TWL2_PATH)
    )
    for part in ("train", "valid_seen", "valid_unseen"):
        for kind, is_solvable in ((TYPES[0], True), (TYPES[4], True), (TYPES[5], False)):
            (folder := tmp_path / "json_2.1.1" / part / f"{kind}-Egg-1" / "trial").mkdir(
                parents=True
            )
            game = {"pddl_domain": domain, "solvable": is_solvable}
            game["grammar"] = grammar.replace("UNKNOWN GOAL", f"{part} {kind}")
            game["pddl_problem"] = generate_game(kind, True, random.Random(0))[1]
            (folder / "game.tw-pddl").write_text(json.dumps(game))

    def tasks(**config):
        return {task_of(runner.call("reset", "alfworld", config, seed)) for seed in range(3)}

    assert tasks(split="val") == {f"valid_seen {TYPES[0]}.", f"valid_seen {TYPES[4]}."}
    assert tasks(level="L2") == {f"train {TYPES[0]}."}
    assert tasks(level="L2", split="val") == {f"valid_unseen {TYPES[4]}."}
    assert follow_expert(runner, 12).reward == 10
    assert isinstance(runner.call("reset", "alfworld", {"task_types": [6]}, 0), Failure)


@pytest.mark.full
@pytest.mark.parametrize(
    "recipe",
    [
        "webshop_envrl",
        "alfworld_envrl algorithm.estimator=gigpo",
        "alfworld_rlvmr",
        "scienceworld_rlvmr",
        "svg",
    ],
)
def test_each_recipe_takes_steps(recipe, tmp_path):
    brief = [
        *("cold_start.steps=2", "cold_start.batch_size=1", "train.steps=1", "val.episodes=2"),
        *("train.batch_size=2", "algorithm.group_size=2", "rollout.max_turns=2", "host.max_open=1"),
        *("model.layers=1", "mesh.data=1", "train.optimiser=adamw", "cold_start.optimiser=adamw"),
    ]
    assert run("train", "--run-dir", tmp_path / "run", "--config", *recipe.split(), *brief) == 0
    for line in metrics(tmp_path / "run"):
        assert line["train/logprob_gap"] < 1e-4
        assert line["train/environment_errors"] == 0
        assert line["train/grad_norm"] > 0
        assert ("train/state_prediction_loss" in line) == ("envrl" in recipe)
