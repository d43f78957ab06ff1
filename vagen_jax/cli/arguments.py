"""Every verb's arguments. Nothing slow is imported, so that `--help` is quick."""

import argparse
from pathlib import Path
from typing import NoReturn

from vagen_jax.errors import InputError
from vagen_jax.inputs.files import local_path
from vagen_jax.runtime.cluster import DEFAULT_PATIENCE

BACKENDS = ("solver", "random", "openai", "anthropic", "gemini")
PROGRAMS = ("rollout", "baselines", "update", "judge")
_SMALL_JUDGE = "HuggingFaceTB/SmolLM2-135M-Instruct"
_ON_SEVERAL_HOSTS = ("train", "verify", "paper")
_MAX_COUNT = 4096


class _Parser(argparse.ArgumentParser):
    """A parser that raises InputError where argparse would print its usage and exit."""

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def parse(arguments: list[str]) -> argparse.Namespace:
    """Returns the verb and its options. Raises InputError if the arguments are wrong."""
    parser = _Parser(prog="vagen-jax", description="Multi-turn RL for vision-language agents.")
    verbs = parser.add_subparsers(required=True, metavar="VERB", dest="verb")

    train = verbs.add_parser("train", help="train a policy, or resume a run")
    _add_config_arguments(train, required=True)
    train.add_argument("--run-dir", help="the same folder again resumes the run")

    evaluate = verbs.add_parser("evaluate", help="score a player on unseen levels")
    _add_config_arguments(evaluate, required=False)
    player = evaluate.add_mutually_exclusive_group(required=True)
    player.add_argument("--run-dir", help="play this run's latest checkpoint")
    player.add_argument("--model", help="a Hub name, a model's or a run's folder, or 'nano'")
    player.add_argument("--backend", choices=BACKENDS, help="a script, or api.model behind an API")
    evaluate.add_argument("--repeats", type=_count, default=1, help="of each level (default: 1)")
    evaluate.add_argument(
        "--out", type=_output, required=True, help="the same folder again resumes"
    )

    export = verbs.add_parser("export", help="write a checkpoint as a Hugging Face folder")
    export.add_argument("--run-dir", required=True)
    export.add_argument("--out", type=_output, required=True, help="a new or empty folder")
    export.add_argument("--step", type=int, help="which checkpoint (default: the latest)")
    export.add_argument("--adapter", action="store_true", help="a PEFT adapter, not merged weights")
    export.add_argument(
        "--dtype",
        choices=("float32", "bfloat16"),
        help="to store and load in (default: stored in float32, loaded as suits the model)",
    )
    export.add_argument("--push", metavar="OWNER/NAME", help="also upload it to the Hub")
    export.add_argument("--public", action="store_true", help="the repository may be public")

    judge = verbs.add_parser("judge", help="audit the config's judge, or fine-tune it first")
    _add_config_arguments(judge, required=True)
    judge.add_argument("--samples", type=int, default=400, help="descriptions to audit it on")
    judge.add_argument("--out", type=_output, help="a new or empty folder for the results")
    judge.add_argument("--tune", action="store_true", help="write a fine-tuned judge to --out")
    judge.add_argument("--steps", type=int, help="of tuning (default: 200)")
    judge.add_argument("--rows", type=int, help="of about five descriptions, per step (default: 4)")
    judge.add_argument("--learning-rate", type=float, help="at its peak (default: 1e-3)")
    judge.add_argument("--lora-rank", type=int, help="0 trains every weight (default: 16)")

    demonstrate = verbs.add_parser("demonstrate", help="write the solver's games as chat JSONL")
    _add_config_arguments(demonstrate, required=True)
    demonstrate.add_argument("--out", type=_output, required=True, help="a new file")
    demonstrate.add_argument("--episodes", type=int, default=200, help="to try (default: 200)")

    compare = verbs.add_parser("compare", help="compare runs, or train a sweep or several methods")
    compare.add_argument(
        "--out", type=_output, help="the same folder again resumes (for runs: comparison)"
    )
    compare.add_argument("--config", default="sokoban", help="a recipe (default: sokoban)")
    compare.add_argument("--seeds", type=_count, help="of each method (default: 3)")
    compare.add_argument("--only", action="append", default=[], help="a method, such as grpo")
    compare.add_argument("--preset", default="cpu", help="the hardware preset (default: cpu)")
    compare.add_argument(
        "overrides",
        nargs="*",
        metavar="RUN|key=value",
        help="a list such as seed=0,1,2 makes a sweep",
    )

    view = verbs.add_parser("view", help="write one HTML page of curves and episodes")
    view.add_argument("runs", nargs="+", metavar="RUN", help="a run's or an evaluation's folder")
    view.add_argument("--out", type=_output, default=Path("view.html"), help="(default: view.html)")
    view.add_argument("--steps", type=_count, default=6, help="of each run's logs (default: 6)")
    view.add_argument("--episodes", type=_count, default=256, help="of each log (default: 256)")

    play = verbs.add_parser("play", help="play in the terminal, seeing what a model would")
    play.add_argument("config", metavar="ENV", help="a recipe, a config file, or module:Class")
    play.add_argument("--level", type=int, default=0, help="which validation level (default: 0)")
    play.add_argument("--frames", type=Path, help="also save each frame in this folder")
    _add_preset_and_overrides(play, preset="cpu")

    check = verbs.add_parser("check-env", help="check a JAX environment against the contract")
    check.add_argument("config", metavar="ENV", help="module:Class, an id, a recipe or a file")
    _add_preset_and_overrides(check, preset="cpu")

    _add_serve_env(verbs)
    _add_benchmarks(verbs)
    _add_pod_verbs(verbs)

    if arguments[:1] == ["launch"]:
        split = arguments.index("--") if "--" in arguments else len(arguments)
        options = parser.parse_args(arguments[:split])
        options.command = arguments[split + 1 :]
        if not options.command or options.command[0] not in _ON_SEVERAL_HOSTS:
            parser.error(f"launch needs -- and then one of {', '.join(_ON_SEVERAL_HOSTS)}")
        parse(options.command)  # A slip is cheaper to find here than in a queue.
        return options
    # argparse takes only one unbroken run of positionals; overrides may stand anywhere.
    options, rest = parser.parse_known_args(arguments, argparse.Namespace(arguments=arguments))
    stray = [item for item in rest if item.startswith("-") or "overrides" not in options]
    if stray:
        parser.error(f"unrecognised argument {stray[0]}")
    if rest:
        options.overrides += rest
    return options


def _add_config_arguments(
    parser: argparse.ArgumentParser, required: bool, default: str | None = None
) -> None:
    parser.add_argument(
        "--config", required=required, default=default, help="a recipe's name, or a YAML file"
    )
    _add_preset_and_overrides(parser)


def _add_preset_and_overrides(parser: argparse.ArgumentParser, preset: str = "auto") -> None:
    parser.add_argument("--preset", default=preset, help=f"the hardware preset (default: {preset})")
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="such as seed=1")


def _add_serve_env(verbs: "argparse._SubParsersAction[_Parser]") -> None:
    serve = verbs.add_parser("serve-env", help="serve an environment over VAGEN's remote protocol")
    serve.add_argument("name", help="a built-in environment, an entry point, or module:Class")
    serve.add_argument("overrides", nargs="*", metavar="key=value", help="defaults for its config")
    serve.add_argument("--port", type=int, default=8000, help="0 picks a free one (default: 8000)")
    serve.add_argument("--host", default="127.0.0.1", help="beyond loopback, set GYM_API_KEY")
    serve.add_argument("--max-sessions", type=int, help="open episodes (default: 256)")
    serve.add_argument("--max-body-bytes", type=int, help="of a request (default: 1 MiB)")
    serve.add_argument("--session-timeout", type=float, help="idle seconds (default: 3600)")
    serve.add_argument("--call-timeout", type=float, help="seconds for one call (default: 600)")


def _add_benchmarks(verbs: "argparse._SubParsersAction[_Parser]") -> None:
    benchmark = verbs.add_parser("benchmark", help="measure throughput beside installed peers")
    kinds = benchmark.add_subparsers(required=True, dest="what")
    envs = kinds.add_parser("envs", help="environment steps and new levels")
    envs.add_argument("--batch-sizes", type=int, nargs="+", default=[1, 64, 1024, 4096])
    envs.add_argument("--seconds", type=float, default=1.0, help="for each measurement")
    host = kinds.add_parser("host", help="a turn's wait for slow Python environments")
    host.add_argument("--episodes", type=_count, default=64)
    drivers = kinds.add_parser("drivers", help="a JAX environment, compiled and through the host")
    _add_config_arguments(drivers, required=True)
    stale = kinds.add_parser("staleness", help="asynchronous steps, with slow environments")
    _add_preset_and_overrides(stale)
    judge = kinds.add_parser("judge", help="the mesh judge")
    judge.add_argument("--batch-sizes", type=int, nargs="+", default=[32])
    judge.add_argument("--model", default=_SMALL_JUDGE, help="a Hub name or a folder")
    delta = kinds.add_parser("delta-rule", help="Qwen3.5's recurrence, by the length of a row")
    delta.add_argument("--lengths", type=_count, nargs="+", default=[512, 2048, 8192, 32768])
    delta.add_argument("--seconds", type=float, default=5.0, help="for each measurement")
    rollout = kinds.add_parser("rollout", help="episodes of fixed length")
    step = kinds.add_parser("step", help="PPO and GRPO on those, or with --config a recipe's step")
    step.add_argument("--only", choices=("ppo", "grpo"))
    _add_config_arguments(step, required=False)
    for parser in (rollout, step):
        parser.add_argument("--model", help="a SmolVLM's Hub name or folder (default: 256M)")
        for name in ("episodes", "turns", "reply-tokens", "system-tokens", "microbatch-size"):
            parser.add_argument(f"--{name}", type=int)
        parser.add_argument("--rounds", type=int, help="timings of each side (default: 3)")
        parser.add_argument("--no-peers", action="store_true", help="time only our side")
    for parser in (envs, host, drivers, stale, judge, delta, rollout, step):
        parser.add_argument("--json", type=Path, help="also write the rows to this file")


def _add_pod_verbs(verbs: "argparse._SubParsersAction[_Parser]") -> None:
    launch = verbs.add_parser("launch", help="run a command on several hosts")
    launch.usage = "%(prog)s (--local N | --slurm N | --tpu NAME) [options] -- train ..."
    where = launch.add_mutually_exclusive_group(required=True)
    where.add_argument("--local", type=_count, metavar="N", help="processes on this machine's CPU")
    where.add_argument("--slurm", type=_count, metavar="N", help="GPU nodes, through sbatch")
    where.add_argument("--tpu", metavar="NAME", help="a Cloud TPU pod, through gcloud")
    launch.add_argument("--devices", type=_count, help="per host (default: 1 local, 8 Slurm)")
    launch.add_argument(
        "--option",
        action="append",
        default=[],
        help="for sbatch or gcloud, as in --option=--zone=us-east5-a",
    )
    launch.add_argument("--python", default="python3", help="on a TPU pod's workers")
    launch.add_argument(
        "--patience", type=_count, default=DEFAULT_PATIENCE, help="seconds until a host is dead"
    )
    launch.add_argument("--dry-run", action="store_true", help="print what would run")

    plan = verbs.add_parser("plan", help="find out whether a run fits, with no accelerator")
    _add_config_arguments(plan, required=True)
    plan.add_argument("--topology", required=True, help="such as v5e-8, v5p-32, h100-8 or h100-1")
    effort = plan.add_mutually_exclusive_group()
    effort.add_argument("--estimate", action="store_true", help="compile nothing")
    effort.add_argument("--only", action="append", choices=PROGRAMS, help="compile only this")
    plan.add_argument("--json", type=Path, help="also write the plan to this file")

    verify = verbs.add_parser("verify", help="check a model on this hardware")
    verify.add_argument("--model", required=True, help="a Hub name or a folder")
    _add_config_arguments(verify, required=False, default="sokoban")

    paper = verbs.add_parser("paper", help="run the paper's experiments on the grid games")
    paper.add_argument("--out", required=True, help="a folder for the runs")
    paper.add_argument("--only", action="append", default=[], help="such as sokoban-full")
    paper.add_argument("--dry-run", action="store_true", help="list the experiments")
    _add_preset_and_overrides(paper)


def _count(text: str) -> int:
    if not (text.isascii() and text.isdigit() and 1 <= int(text) <= _MAX_COUNT):
        raise argparse.ArgumentTypeError(f"should be a whole number from 1 to {_MAX_COUNT}")
    return int(text)


def _output(path: str) -> Path:
    try:
        return local_path(path)
    except InputError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
