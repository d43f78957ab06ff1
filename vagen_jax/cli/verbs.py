"""What each verb does. Each imports what it needs, since JAX's options must be set first."""

import argparse
import json
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeVar

from vagen_jax import cluster
from vagen_jax.cli.arguments import PROGRAMS
from vagen_jax.cpu_tuning import tune_for_cpu
from vagen_jax.errors import InputError

if TYPE_CHECKING:
    from vagen_jax.benchmarks.results import Row
    from vagen_jax.config.schema import Config
    from vagen_jax.settings import Settings

S = TypeVar("S", bound="Settings")


def train(options: argparse.Namespace) -> None:
    _start_jax()
    config = _config(options)
    from vagen_jax.checkpoint.identity import default_run_folder
    from vagen_jax.training.loop import train

    train(config, options.run_dir or default_run_folder(config))


def evaluate(options: argparse.Namespace) -> None:
    _start_jax()
    from vagen_jax.checkpoint.run_folder import RunFolder
    from vagen_jax.evaluation.evaluate import evaluate

    run_dir, source, overrides = options.run_dir, options.config, options.overrides
    run = (
        None
        if run_dir is None and options.model is None
        else RunFolder.at(run_dir or options.model)
    )
    if run is not None and run_dir is None and not run.config_file.is_file():
        run, overrides = None, [*overrides, _naming(options.model)]
    if source is None:
        if run is None:
            raise InputError("--config is needed, unless a run folder supplies it")
        # The run's own config, but for what needs its machine or its judge's server.
        source, trained = str(run.config_file), run.read_config()
        mesh = f"mesh={{data: null, fsdp: {1 if trained.mesh.fsdp == 1 else 'null'}, tp: 1}}"
        judge = ["judge.kind=exact"] * trained.judge.uses_model
        if reached := trained.outside_environments:
            raise InputError(
                f"this run's config would run, read or contact {', '.join(reached)}; if you "
                f"trust it, add --config {run.config_file}"
            )
        no_code = "rewards.rules=[]", "metrics=[]"  # The folder may be someone else's.
        overrides = [mesh, "model.attention=auto", *judge, *no_code, *overrides]
    options.config, options.overrides = source, overrides

    summary = evaluate(_config(options), options.out, run, options.backend, options.repeats)
    for warning in summary["warnings"]:
        print(f"warning: {warning}")
    if not summary["unseen_levels"]:
        print(
            "note: the map is fixed, or training has the same tasks, so the levels are not unseen"
        )
    groups = {
        f"solution of {length} moves" if int(length) >= 0 else "no solution found": group
        for length, group in summary["by_solution_length"].items()
    }
    groups |= summary["by_source"] if len(summary["by_source"]) > 1 else {}
    for name, group in {summary["player"]: summary, **groups}.items():
        low, high = group["success_interval"]
        print(
            f"{name}: success {group['success_rate']:.3f} "
            f"(95% interval {low:.3f} to {high:.3f}, {group['n_episodes']} episodes)"
        )


def view(options: argparse.Namespace) -> None:
    os.environ["JAX_PLATFORMS"] = "cpu"
    from vagen_jax.viewing.page import write_page

    write_page(options.runs, options.out, options.steps, options.episodes)
    print(f"wrote {options.out}")


def play(options: argparse.Namespace) -> None:
    os.environ["JAX_PLATFORMS"] = "cpu"
    from vagen_jax.viewing.play import config_to_play, play

    play(
        config_to_play(options.config, options.preset, options.overrides),
        options.level,
        options.frames,
    )


def export(options: argparse.Namespace) -> None:
    os.environ["JAX_PLATFORMS"] = "cpu"  # Leaves an accelerator to the run that may be using it.
    from vagen_jax.checkpoint.run_folder import RunFolder
    from vagen_jax.config.groups import HubConfig
    from vagen_jax.export.folder import export
    from vagen_jax.export.upload import open_repo, upload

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
    _start_jax()
    from vagen_jax.judge_tuning.command import audit_or_tune
    from vagen_jax.judge_tuning.tuning import Tuning

    given = _given(options, Tuning)
    if given and not options.tune:
        raise InputError(f"--{next(iter(given)).replace('_', '-')} needs --tune")
    if options.tune and options.out is None:
        raise InputError("--tune needs --out, a folder for the tuned judge")
    tuning = _parsed(Tuning, given) if options.tune else None
    audit_or_tune(_config(options), options.samples, options.out, tuning)


def demonstrate(options: argparse.Namespace) -> None:
    _start_jax()
    from vagen_jax.demonstrations.command import demonstrate

    print(demonstrate(_config(options), options.episodes, options.out))


def compare(options: argparse.Namespace) -> None:
    _start_jax()
    from vagen_jax.comparison.command import compare

    compare(options.out, options.only, options.seeds, options.preset, options.overrides)


def serve_env(options: argparse.Namespace) -> None:
    os.environ["JAX_PLATFORMS"] = "cpu"  # The accelerators are the trainer's.
    from vagen_jax.config.yaml_files import nest, read_override
    from vagen_jax.envs_host.remote.server import serve
    from vagen_jax.envs_host.remote.sessions import Limits

    typed = (pair for text in options.overrides for pair in read_override(text).items())
    keys = {key.removeprefix("env.").removeprefix("config."): value for key, value in typed}
    limits = _parsed(Limits, _given(options, Limits))
    serve(options.name, nest(keys), options.host, options.port, limits)


def benchmark(options: argparse.Namespace) -> None:
    from vagen_jax.benchmarks.results import report

    report(_benchmark_rows(options), options.json)


def launch(options: argparse.Namespace) -> int:
    from vagen_jax.launching import clusters, local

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
    from vagen_jax.checkpoint.files import check_writable
    from vagen_jax.config.resolve import resolve
    from vagen_jax.planning import command
    from vagen_jax.planning.topologies import Topology

    topology = Topology.named(options.topology)
    check_writable("--json", options.json)
    hardware = command.hardware_of(topology)
    config, about_preset = resolve(options.config, options.preset, options.overrides, hardware)
    print(about_preset, flush=True)
    result = command.plan(config, topology, () if options.estimate else options.only or PROGRAMS)
    if options.json is not None:
        options.json.write_text(json.dumps(result, indent=2) + "\n")
    return 0 if result["fits"] else 1


def verify(options: argparse.Namespace) -> None:
    _start_jax()
    from vagen_jax.models.settings import ModelSettings
    from vagen_jax.models.source import reads_images
    from vagen_jax.verification.command import verify

    text_only = ["env.render_mode=text"] * (not reads_images(ModelSettings(name=options.model)))
    options.overrides = [_naming(options.model), *text_only, *options.overrides]
    verify(_config(options))


def paper(options: argparse.Namespace) -> None:
    _start_jax()
    from vagen_jax.comparison.paper import run_experiments

    run_experiments(options.out, options.only, options.preset, options.overrides, options.dry_run)


def _benchmark_rows(options: argparse.Namespace) -> "Iterable[Row]":
    """Where each side has a process of its own, this one leaves the devices alone."""
    from vagen_jax.benchmarks import envs, models
    from vagen_jax.benchmarks.workload import Workload

    if options.what == "envs":
        return envs.measure_envs(options.batch_sizes, options.seconds)
    if options.what == "host":
        from vagen_jax.benchmarks.host_envs import measure_waits

        return measure_waits(options.episodes)
    if options.what == "judge":
        _start_jax()
        from vagen_jax.benchmarks.judge import measure_judge

        return measure_judge(options.model, options.batch_sizes)
    if options.what == "delta-rule":
        _start_jax()
        from vagen_jax.benchmarks.delta_rule import measure_delta_rule

        return measure_delta_rule(options.lengths, options.seconds)
    given, with_peers = _given(options, Workload), not options.no_peers
    if options.what == "rollout":
        return models.measure_rollout(_parsed(Workload, given), with_peers)
    if options.config is None:
        if options.overrides or options.preset != "auto":
            raise InputError("--preset and key=value need --config")
        methods = [options.only] if options.only else ["ppo", "grpo"]
        return models.measure_steps(_parsed(Workload, given), methods, with_peers)
    if given or options.only:
        raise InputError("with --config, the work is set by key=value and not by other options")
    _start_jax()
    from vagen_jax.benchmarks.configured_step import measure_step

    return measure_step(_config(options))


def _given(options: argparse.Namespace, settings: "type[Settings]") -> dict[str, Any]:
    values = {key: getattr(options, key) for key in settings.model_fields}
    return {key: value for key, value in values.items() if value is not None}


def _parsed(settings: type[S], given: dict[str, Any]) -> S:
    """An error names the option, not the key."""
    try:
        return settings.parse(given, prefix="--")
    except InputError as error:
        raise InputError(str(error).replace("_", "-")) from None


def _start_jax() -> None:
    tune_for_cpu()
    cluster.join()


def _config(options: argparse.Namespace) -> "Config":
    from vagen_jax import hosts
    from vagen_jax.config.resolve import resolve
    from vagen_jax.progress import say
    from vagen_jax.training.performance import keep_compiled_programs

    config, about_preset = hosts.together(
        lambda: resolve(options.config, options.preset, options.overrides)
    )
    if len(set(hosts.gather(config.model_dump_json()))) > 1:
        raise InputError("the hosts have different configs; check their files and versions")
    say(about_preset)
    keep_compiled_programs(config.runtime)
    return config


def _naming(model: str) -> str:
    return f"model.name={json.dumps(model, ensure_ascii=False)}"
