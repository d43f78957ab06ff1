"""Bad input ends with status 2 and one line, before anything is compiled or written."""

import subprocess

import gymnax  # noqa: F401 (importing it compiles, which the tests below must not count)
import pytest

from tests.commands import run, script


def refusal(capsys, *arguments):
    assert run(*arguments) == 2
    (message,) = capsys.readouterr().err.splitlines()
    return message


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train.learning_rat=1e-6", "did you mean 'train.learning_rate'"),
        ("trian.steps=3", "did you mean 'train.steps'"),
        ("env.num_box=2", "did you mean 'env.num_boxes'"),
        ("train.steps=many", "train.steps: should be a valid integer, got 'many'"),
        ("train.steps=true", "train.steps: should be a valid integer"),
        ("train.steps=2.5", "train.steps: should be a valid integer"),
        ("train.learning_rate=.nan", "train.learning_rate: should be a finite number"),
        ("train.batch_size=0", "train.batch_size: should be greater"),
        ("train.steps={}", "train.steps: should be a valid integer"),
        ("bogus={}", "unknown key 'bogus'"),
        ("train=3", "'train' and 'train."),
        ("steps", "expected key=value"),
        ("algorithm.estimator=ppo", "unknown algorithm.estimator 'ppo'"),
        ("env.prompt_format=free_thing", "did you mean 'free_think'"),
        ("env.board=#@$#", "1 boxes and 0 targets"),
        ("model.image_pixels=100", "a multiple of 16"),
        ("mesh.tp=3", "mesh.tp=3 does not divide"),
        ("mesh.fsdp=3 train.batch_size=6", "mesh.fsdp=3 does not divide"),
        ("mesh.data=16", "needs 16 devices"),
        ("mesh.data=4 train.batch_size=6", "must be a multiple"),
        ("rollout.max_context_tokens=100", "too small for one turn"),
        ("rollout.max_reply_tokens=4", "the shortest valid 'grounding_worldmodeling' reply"),
        ("rollout.max_reply_tokens=15", "a demonstrated 'grounding_worldmodeling' reply"),
        ("env.name=frozenlake", "start from --config frozenlake"),
        ("env.render_mode=text control.blank_frames=true", "hides nothing"),
        ("env.prompt_format=no_think_symbolic", "has no description to be symbolic"),
        ("judge.kind=mesh", "needs judge.model"),
        ("judge.kind=mesh judge.model=./nowhere", "judge.model: "),
        ("judge.kind=mesh judge.model=nano judge.devices=8", "judge.devices=0 shares"),
        ("judge.kind=mesh judge.model=nano judge.devices=3 judge.tp=2", "does not divide"),
        ("judge.base_url=localhost:8000", "should be a URL"),
        ("--preset cup", "did you mean 'cpu'"),
        ("--config sokobam", "did you mean 'sokoban'"),
        ("--config missing.yaml", "no config file missing.yaml"),
        ("--config frozenlake env.desc=[SH,HG]", "unsolvable"),
        ("--steps 3", "unrecognised argument --steps"),
    ],
)
def test_bad_training_input(arguments, message, tmp_path, capsys, compilations):
    command = "train", "--config", "sokoban", "--run-dir", tmp_path / "run", *arguments.split()
    assert message in refusal(capsys, *command)
    assert not compilations
    assert not list(tmp_path.iterdir())


def test_a_filter_that_nothing_meets_compiles_only_the_level_generator(
    tmp_path, capsys, compilations
):
    command = "train", "--config", "frozenlake", "--run-dir", tmp_path / "run"
    assert "min_solution_steps=[20, 30]" in refusal(
        capsys, *command, "env.min_solution_steps=[20,30]"
    )
    assert compilations == ["jit(_generate)"]
    assert not list(tmp_path.iterdir())


def test_an_unsolvable_board_is_refused_before_any_model_compiles(tmp_path, capsys, compilations):
    board = "env.board=['#####', '#@ $#', '#.  #', '#####']"
    command = "train", "--config", "sokoban", "--run-dir", tmp_path / "run", board
    assert "unsolvable" in refusal(capsys, *command)
    assert not {"jit(_generate)", "jit(_update)", "jit(rollout)"} & set(compilations)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "message"),
    [("metrics.jsonl", "no config.yaml"), ("config.yaml", "not written by a run")],
)
def test_a_folder_of_other_files_is_not_taken_over(name, message, tmp_path, capsys):
    (tmp_path / name).write_text("seed: 1")
    assert message in refusal(capsys, "train", "--config", "sokoban", "--run-dir", tmp_path)
    assert (tmp_path / name).read_text() == "seed: 1"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--config sokoban", "one of the arguments --run-dir --model --backend is required"),
        ("--backend solver", "--config is needed"),
        ("--run-dir nowhere", "not a run folder"),
        ("--config sokoban --model ./nowhere", "not 'nano', a folder, or a Hub name"),
    ],
)
def test_bad_evaluation_input(arguments, message, tmp_path, capsys):
    assert message in refusal(capsys, "evaluate", "--out", tmp_path / "out", *arguments.split())
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("judge.kind=none", "no judge to audit"),
        ("--samples 0", "--samples must be"),
        ("--tune", "--tune needs judge.kind=mesh"),
        ("--steps 3", "--steps needs --tune"),
        ("--tune --learning-rate -1", "should be greater than 0"),
        ("judge.kind=mesh judge.model=nano judge.devices=9", "JAX sees 8"),
    ],
)
def test_bad_judge_input(arguments, message, tmp_path, capsys, compilations):
    command = "judge", "--config", "sokoban", "--out", tmp_path / "out", *arguments.split()
    assert message in refusal(capsys, *command)
    assert not compilations
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("plan --config sokoban --topology v5e8", "did you mean 'v5e-8'"),
        ("plan --config sokoban --topology v5p-12", "a power of two"),
        (
            "plan --config sokoban --topology h100-8 --estimate model.attention=splash",
            "cannot run on a GPU",
        ),
        ("launch --local 2 train", "unrecognized arguments: train"),
        ("launch --local 0 -- train --config sokoban", "a whole number from 1"),
        ("launch --local 2 -- export", "one of train, verify, paper"),
        ("launch --slurm 2 -- train", "required: --config"),
        ("paper --out runs --only sokoban-ful", "did you mean 'sokoban-full'"),
        ("train --config sokoban --run-dir gs://bucket", "a folder in a bucket"),
    ],
)
def test_bad_pod_input(arguments, message, capsys):
    assert message in refusal(capsys, *arguments.split())


@pytest.mark.parametrize(
    "key", ["judge.api_key_env=sk-secret", "judge.base_url=http://me:secret@127.0.0.1/v1"]
)
def test_a_secret_in_the_config_is_refused_and_not_repeated(key, tmp_path, capsys):
    message = refusal(capsys, "train", "--config", "sokoban", "--run-dir", tmp_path, key)
    assert key.partition("=")[0] in message
    assert "secret" not in message


def test_the_script_prints_one_line_and_no_traceback():
    result = subprocess.run(
        script("train", "--config", "sokoban", "sed=1"), capture_output=True, text=True
    )
    assert (result.returncode, result.stderr) == (
        2,
        "error: unknown key 'sed'; did you mean 'seed'?\n",
    )


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("mine.json", "plan --config sokoban --topology h100-1 --estimate --json mine.json"),
        ("mine.json", "benchmark host --json mine.json"),
        ("comparison.json", "compare --out ."),
        ("comparison.png", "compare --out ."),
    ],
)
def test_a_file_that_we_did_not_write_is_not_overwritten(name, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_text('{"notes": "mine"}')
    assert run(*command.split()) == 2
    assert (tmp_path / name).read_text() == '{"notes": "mine"}'
