"""The `vagen-jax` command. Each verb imports what it needs, so that `--help` is quick."""

import argparse
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from vagen_jax.cpu_tuning import tune_for_cpu
from vagen_jax.errors import InputError, TrainingError

_SMALL_JUDGE = "HuggingFaceTB/SmolLM2-135M-Instruct"


def main(arguments: Sequence[str] | None = None) -> int:
    """Exit status: 0, 1 if a run failed, 2 for bad input, 130 after Ctrl-C."""
    try:
        options = _parse(sys.argv[1:] if arguments is None else arguments)
        options.run(options)
    except (InputError, TrainingError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    return 0


def _train(options: argparse.Namespace) -> None:
    tune_for_cpu()
    from vagen_jax.config.resolve import resolve

    config, preset = resolve(options.config, options.preset, options.overrides)
    print(preset, flush=True)
    from vagen_jax.checkpoint.run_folder import default_run_folder
    from vagen_jax.training.loop import train

    train(config, options.run_dir or default_run_folder(config))


def _evaluate(options: argparse.Namespace) -> None:
    tune_for_cpu()
    from vagen_jax.checkpoint.run_folder import RunFolder
    from vagen_jax.config.resolve import resolve
    from vagen_jax.evaluation.evaluate import evaluate

    run_dir, source, overrides = options.run_dir, options.config, options.overrides
    if options.model is not None and RunFolder(Path(options.model)).config_file.is_file():
        run_dir = Path(options.model)
    elif options.model is not None:
        overrides = [*overrides, f"model.name={json.dumps(options.model, ensure_ascii=False)}"]
    trained = None if run_dir is None else RunFolder(run_dir).read_config()
    if source is None and trained is None:
        raise InputError("--config is needed, unless a run folder supplies it")
    if source is None and trained is not None:
        # The run's own config, but for what needs its machine or its judge's server.
        source = str(RunFolder(run_dir).config_file)
        judge = ["judge.kind=exact"] * trained.judge.uses_model
        overrides = ["mesh={data: null, fsdp: 1, tp: 1}", *judge, *overrides]
    config, preset = resolve(source, options.preset, overrides)
    print(preset, flush=True)

    summary = evaluate(config, options.out, run_dir, options.backend)
    for warning in summary["warnings"]:
        print(f"warning: {warning}")
    if not summary["unseen_levels"]:
        print("note: the map is fixed, so every episode plays the same board")
    groups = {f"solution of {n} moves": group for n, group in summary["by_solution_length"].items()}
    for name, group in {summary["player"]: summary, **groups}.items():
        low, high = group["success_interval"]
        print(
            f"{name}: success {group['success_rate']:.3f} "
            f"(95% interval {low:.3f} to {high:.3f}, {group['n_episodes']} episodes)"
        )


def _export(options: argparse.Namespace) -> None:
    os.environ["JAX_PLATFORMS"] = "cpu"  # Leaves an accelerator to the run that may be using it.
    from vagen_jax.config.schema import HubConfig
    from vagen_jax.export.folder import export
    from vagen_jax.export.upload import open_repo, upload

    if options.public and options.push is None:
        raise InputError("--public needs --push")
    HubConfig.parse({"repo": options.push}, prefix="--push ")

    def reach_hub() -> None:
        if options.push is not None:
            open_repo(options.push, private=not options.public)

    step = export(
        options.run_dir, options.out, options.step, options.adapter, options.dtype, reach_hub
    )
    print(f"exported step {step} to {options.out}", flush=True)
    if options.push is not None:
        upload(options.out, options.push, step)
        print(f"uploaded it to {options.push}")


def _judge(options: argparse.Namespace) -> None:
    tune_for_cpu()
    from vagen_jax.config.resolve import resolve
    from vagen_jax.judge.command import audit_or_tune
    from vagen_jax.judge.tuning import Tuning

    given = {key: getattr(options, key) for key in Tuning.model_fields}
    given = {key: value for key, value in given.items() if value is not None}
    if given and not options.tune:
        raise InputError(f"--{next(iter(given)).replace('_', '-')} needs --tune")
    if options.tune and options.out is None:
        raise InputError("--tune needs --out, a folder for the tuned judge")
    try:
        tuning = Tuning.parse(given, prefix="--") if options.tune else None
    except InputError as error:
        raise InputError(str(error).replace("_", "-")) from None
    config, _ = resolve(options.config, options.preset, options.overrides)
    audit_or_tune(config, options.samples, options.out, tuning)


def _benchmark(options: argparse.Namespace) -> None:
    from vagen_jax.benchmarks.envs import measure_envs
    from vagen_jax.benchmarks.judge import measure_judge
    from vagen_jax.benchmarks.results import report

    if options.what == "envs":
        rows = measure_envs(options.batch_sizes or [1, 64, 1024, 4096], options.seconds)
    else:
        rows = measure_judge(options.model, options.batch_sizes or [32])
    report(rows, options.json)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(prog="vagen-jax", description="Multi-turn RL for vision-language agents.")
    verbs = parser.add_subparsers(required=True, metavar="VERB")

    train = verbs.add_parser("train", help="train a policy, or resume a run")
    train.set_defaults(run=_train)
    _add_config_arguments(train, required=True)
    train.add_argument("--run-dir", type=Path, help="the same folder again resumes the run")

    evaluate = verbs.add_parser("evaluate", help="score a player on unseen levels")
    evaluate.set_defaults(run=_evaluate)
    _add_config_arguments(evaluate, required=False)
    player = evaluate.add_mutually_exclusive_group(required=True)
    player.add_argument("--run-dir", type=Path, help="play this run's latest checkpoint")
    player.add_argument("--model", help="a Hub name, a model's or a run's folder, or 'nano'")
    player.add_argument("--backend", choices=("solver", "random"), help="play with no model")
    evaluate.add_argument("--out", type=Path, required=True, help="a folder for the results")

    export = verbs.add_parser("export", help="write a checkpoint as a Hugging Face folder")
    export.set_defaults(run=_export)
    export.add_argument("--run-dir", type=Path, required=True)
    export.add_argument("--out", type=Path, required=True, help="a new or empty folder")
    export.add_argument("--step", type=int, help="which checkpoint (default: the latest)")
    export.add_argument("--adapter", action="store_true", help="a PEFT adapter, not merged weights")
    export.add_argument("--dtype", choices=("float32", "bfloat16"), default="float32")
    export.add_argument("--push", metavar="OWNER/NAME", help="also upload it to the Hub")
    export.add_argument("--public", action="store_true", help="the repository may be public")

    judge = verbs.add_parser("judge", help="audit the config's judge, or fine-tune it first")
    judge.set_defaults(run=_judge)
    _add_config_arguments(judge, required=True)
    judge.add_argument("--samples", type=int, default=400, help="descriptions to audit it on")
    judge.add_argument("--out", type=Path, help="a new or empty folder for the results")
    judge.add_argument("--tune", action="store_true", help="write a fine-tuned judge to --out")
    judge.add_argument("--steps", type=int, help="of tuning (default: 200)")
    judge.add_argument("--rows", type=int, help="of about five descriptions, per step (default: 4)")
    judge.add_argument("--learning-rate", type=float, help="at its peak (default: 1e-3)")
    judge.add_argument("--lora-rank", type=int, help="0 trains every weight (default: 16)")

    benchmark = verbs.add_parser("benchmark", help="measure throughput beside installed peers")
    benchmark.set_defaults(run=_benchmark)
    benchmark.add_argument("what", choices=("envs", "judge"))
    benchmark.add_argument("--json", type=Path, help="also write the rows to this file")
    benchmark.add_argument("--batch-sizes", type=int, nargs="+")
    benchmark.add_argument("--seconds", type=float, default=0.5, help="envs: time per measurement")
    benchmark.add_argument("--model", default=_SMALL_JUDGE, help="judge: a Hub name or a folder")

    # argparse takes only one unbroken run of positionals; overrides may stand anywhere.
    options, rest = parser.parse_known_args(arguments)
    stray = [item for item in rest if item.startswith("-") or "overrides" not in options]
    if stray:
        parser.error(f"unrecognised argument {stray[0]}")
    if rest:
        options.overrides += rest
    return options


def _add_config_arguments(parser: argparse.ArgumentParser, required: bool) -> None:
    parser.add_argument("--config", required=required, help="a recipe's name, or a YAML file")
    parser.add_argument("--preset", default="auto", help="the hardware preset (default: auto)")
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="such as seed=1")
