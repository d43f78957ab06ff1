"""What each verb does. Each imports what it needs, since JAX's options must be set first."""

import argparse
import json
import os
from pathlib import Path

from vagen_jax.cli.arguments import PROGRAMS
from vagen_jax.cli.options import config_of, given_keys, naming, parsed, start_jax, start_training
from vagen_jax.errors import InputError, printable


def train(options: argparse.Namespace) -> None:
    config = start_training(options)
    from vagen_jax.runs.identity import default_run_folder
    from vagen_jax.training.trainer import Trainer

    with Trainer(config, options.run_dir or default_run_folder(config)) as trainer:
        trainer.fit()


def evaluate(options: argparse.Namespace) -> None:
    start_jax()
    from vagen_jax.evaluation.evaluate import evaluate
    from vagen_jax.evaluation.players import overrides_for_own_config
    from vagen_jax.evaluation.summary import summary_lines
    from vagen_jax.runs.folder import RunFolder

    place = options.model if options.run_dir is None else options.run_dir
    run = None if place is None else RunFolder.at(place)
    if run is not None and options.run_dir is None and not run.config_file.is_file():
        run, options.overrides = None, [*options.overrides, naming(options.model)]
    if options.config is None:
        if run is None:
            raise InputError("--config is needed, unless a run folder supplies it")
        options.config = str(run.config_file)
        options.overrides = [*overrides_for_own_config(run), *options.overrides]
    summary = evaluate(config_of(options), options.out, run, options.backend, options.repeats)
    print(printable("\n".join(summary_lines(summary))))


def view(options: argparse.Namespace) -> None:
    os.environ["JAX_PLATFORMS"] = "cpu"
    from vagen_jax.evaluation.comparison.groups import for_page
    from vagen_jax.runs.viewing.page import write_page

    write_page(options.runs, options.out, options.steps, options.episodes, for_page)
    print(f"wrote {options.out}")


def play(options: argparse.Namespace) -> None:
    os.environ["JAX_PLATFORMS"] = "cpu"
    from vagen_jax.cli.play import config_to_play, play

    play(
        config_to_play(options.config, options.preset, options.overrides),
        options.level,
        options.frames,
    )


def export(options: argparse.Namespace) -> None:
    os.environ["JAX_PLATFORMS"] = "cpu"  # Leaves an accelerator to the run that may be using it.
    from vagen_jax.config.groups import HubConfig
    from vagen_jax.export.folder import export
    from vagen_jax.export.upload import open_repo, upload
    from vagen_jax.runs.folder import RunFolder

    if options.public and options.push is None:
        raise InputError("--public needs --push")
    HubConfig.parse({"repo": options.push}, prefix="--push ")

    def reach_hub() -> None:
        if options.push is not None:
            open_repo(options.push, private=not options.public)

    step = export(
        RunFolder.at(options.run_dir),
        options.out,
        options.step,
        options.adapter,
        options.dtype,
        reach_hub,
    )
    print(f"exported step {step} to {options.out}", flush=True)
    if options.push is not None:
        upload(options.out, options.push, step)
        print(f"uploaded it to {options.push}")


def judge(options: argparse.Namespace) -> None:
    start_jax()
    from vagen_jax.cli.judge import audit_or_tune
    from vagen_jax.training.judge_tuning import Tuning

    given = given_keys(options, Tuning)
    if given and not options.tune:
        raise InputError(f"--{next(iter(given)).replace('_', '-')} needs --tune")
    if options.tune and options.out is None:
        raise InputError("--tune needs --out, a folder for the tuned judge")
    tuning = parsed(Tuning, given) if options.tune else None
    audit_or_tune(config_of(options), options.samples, options.out, tuning)


def demonstrate(options: argparse.Namespace) -> None:
    start_jax()
    from vagen_jax.training.cold_start.demonstrate import demonstrate

    print(printable(demonstrate(config_of(options), options.episodes, options.out)))


def compare(options: argparse.Namespace) -> None:
    given = options.overrides
    runs = [each for each in given if "=" not in each or os.path.isdir(each)]
    if runs:
        os.environ["JAX_PLATFORMS"] = "cpu"  # The runs may still be using the accelerators.
    start_jax()
    from vagen_jax.evaluation.comparison import command
    from vagen_jax.evaluation.comparison.sweep import choices

    is_sweep = any(choices(each) != [each] for each in given)
    if runs and runs != given:
        raise InputError(f"compare takes either runs or keys, and {runs[0]} is no key=value")
    if (runs or is_sweep) and (options.only or options.seeds):
        raise InputError("--only and --seeds are for the published methods; a sweep lists seed=0,1")
    if runs:
        return command.compare_runs(runs, options.out or Path("comparison"))
    if options.out is None:
        raise InputError("name some runs to compare, or a folder to train in with --out")
    terms = command.Comparison(
        options.out, options.seeds or 3, options.config, options.preset, given
    )
    return command.compare_sweep(terms) if is_sweep else command.compare(terms, options.only)


def serve_env(options: argparse.Namespace) -> None:
    os.environ["JAX_PLATFORMS"] = "cpu"  # The accelerators are the trainer's.
    from vagen_jax.config.yaml_files import nest, read_override
    from vagen_jax.envs_host.remote.server import serve
    from vagen_jax.envs_host.remote.sessions import Limits

    typed = (pair for text in options.overrides for pair in read_override(text).items())
    keys = {key.removeprefix("env.").removeprefix("config."): value for key, value in typed}
    limits = parsed(Limits, given_keys(options, Limits))
    serve(options.name, nest(keys), options.host, options.port, limits)


def benchmark(options: argparse.Namespace) -> None:
    """Runs a benchmark. Where each side has a process of its own, this one never starts JAX."""
    from vagen_jax.benchmarks.envs.compare import measure_envs
    from vagen_jax.benchmarks.models.compare import measure_rollout, measure_steps
    from vagen_jax.benchmarks.models.workload import Workload
    from vagen_jax.benchmarks.results import report

    if options.what == "envs":
        rows = measure_envs(options.batch_sizes, options.seconds)
    elif options.what == "host":
        from vagen_jax.benchmarks.envs.host import measure_waits

        rows = measure_waits(options.episodes)
    elif options.what == "drivers":
        config = start_training(options)
        from vagen_jax.benchmarks.drivers import measure_drivers

        rows = measure_drivers(config)
    elif options.what == "staleness":
        start_jax()
        from vagen_jax.benchmarks.staleness import measure_staleness

        rows = measure_staleness(options.preset, options.overrides)
    elif options.what == "judge":
        start_jax()
        from vagen_jax.benchmarks.judge import measure_judge

        rows = measure_judge(options.model, options.batch_sizes)
    elif options.what == "delta-rule":
        start_jax()
        from vagen_jax.benchmarks.delta_rule import measure_delta_rule

        rows = measure_delta_rule(options.lengths, options.seconds)
    elif options.what == "rollout":
        load = parsed(Workload, given_keys(options, Workload))
        rows = measure_rollout(load, not options.no_peers)
    elif options.config is None:
        if options.overrides or options.preset != "auto":
            raise InputError("--preset and key=value need --config")
        load = parsed(Workload, given_keys(options, Workload))
        methods = [options.only] if options.only else ["ppo", "grpo"]
        rows = measure_steps(load, methods, not options.no_peers)
    else:
        if given_keys(options, Workload) or options.only:
            raise InputError("with --config, the work is set by key=value and not by other options")
        config = start_training(options)
        from vagen_jax.benchmarks.configured_step import measure_step

        rows = measure_step(config)
    report(rows, options.json)


def launch(options: argparse.Namespace) -> int:
    from vagen_jax.runtime.launching import clusters, local

    command, patience, dry_run = options.command, options.patience, options.dry_run
    if options.local is not None:
        if options.option:
            raise InputError("--option is for sbatch or gcloud, and --local runs neither")
        return local.launch_locally(command, options.local, options.devices or 1, patience, dry_run)
    if options.slurm is not None:
        gpus = options.devices or 8
        return clusters.slurm(command, options.slurm, gpus, options.option, patience).run(dry_run)
    pod = clusters.tpu_pod(command, options.tpu, options.python, options.option, patience)
    return pod.run(dry_run)


def plan(options: argparse.Namespace) -> int:
    os.environ["JAX_PLATFORMS"] = "cpu"  # A plan takes no accelerator, even where there is one.
    from vagen_jax.config.resolve import resolve
    from vagen_jax.runs.files import check_replaceable
    from vagen_jax.runtime.planning import command, gpu_compiler
    from vagen_jax.runtime.planning.topologies import Topology

    topology = Topology.named(options.topology)
    check_replaceable("--json", options.json, ("topology", "fits"))
    is_gpu = topology.accelerator.platform == "gpu"
    if is_gpu and not options.estimate and gpu_compiler.is_kept_apart():
        return gpu_compiler.run_with_compiler(options.arguments)
    hardware = topology.hardware
    config, about_preset = resolve(options.config, options.preset, options.overrides, hardware)
    print(about_preset, flush=True)
    result = command.plan(config, topology, () if options.estimate else options.only or PROGRAMS)
    if options.json is not None:
        options.json.write_text(json.dumps(result, indent=2) + "\n")
    return 0 if result["fits"] else 1


def verify(options: argparse.Namespace) -> None:
    start_jax()
    from vagen_jax.config.resolve import resolve
    from vagen_jax.envs_jax import ENVIRONMENTS
    from vagen_jax.models.loading.settings import ModelSettings
    from vagen_jax.models.loading.source import reads_images
    from vagen_jax.runtime.verification.command import checks_of, report

    is_blind = not reads_images(ModelSettings(name=options.model))
    is_game = resolve(options.config, options.preset, options.overrides)[0].env.name in ENVIRONMENTS
    text_only = ["env.render_mode=text"] * (is_blind and is_game)
    options.overrides = [naming(options.model), *text_only, *options.overrides]
    report(checks_of(config_of(options)))


def check_env(options: argparse.Namespace) -> None:
    os.environ["JAX_PLATFORMS"] = "cpu"
    from vagen_jax.cli.play import is_config
    from vagen_jax.config.resolve import resolve
    from vagen_jax.runtime.verification.command import report
    from vagen_jax.runtime.verification.environment import environment_checks

    source, keys = options.config, options.overrides
    if not is_config(source):
        source, keys = None, ["env.name=gymnax", f"env.config.id={json.dumps(source)}", *keys]
    report(environment_checks(resolve(source, options.preset, keys)[0]))


def paper(options: argparse.Namespace) -> None:
    start_jax()
    from vagen_jax.evaluation.comparison.paper import run_experiments

    run_experiments(options.out, options.only, options.preset, options.overrides, options.dry_run)
