"""`vagen-jax benchmark`: chooses the measurement that the options ask for."""

import argparse
from collections.abc import Iterable
from typing import TYPE_CHECKING

from vagen_jax.cli.options import config_of, given_keys, parsed, start_jax
from vagen_jax.errors import InputError

if TYPE_CHECKING:
    from vagen_jax.benchmarks.results import Row


def benchmark_rows(options: argparse.Namespace) -> "Iterable[Row]":
    """Runs the benchmark that the options name, and returns its rows of results.

    Where each side is timed in a process of its own, this one leaves the devices alone.
    """
    from vagen_jax.benchmarks import envs, models
    from vagen_jax.benchmarks.workload import Workload

    if options.what == "envs":
        return envs.measure_envs(options.batch_sizes, options.seconds)
    if options.what == "host":
        from vagen_jax.benchmarks.host_envs import measure_waits

        return measure_waits(options.episodes)
    if options.what == "judge":
        start_jax()
        from vagen_jax.benchmarks.judge import measure_judge

        return measure_judge(options.model, options.batch_sizes)
    if options.what == "delta-rule":
        start_jax()
        from vagen_jax.benchmarks.delta_rule import measure_delta_rule

        return measure_delta_rule(options.lengths, options.seconds)
    given, with_peers = given_keys(options, Workload), not options.no_peers
    if options.what == "rollout":
        return models.measure_rollout(parsed(Workload, given), with_peers)
    if options.config is None:
        if options.overrides or options.preset != "auto":
            raise InputError("--preset and key=value need --config")
        methods = [options.only] if options.only else ["ppo", "grpo"]
        return models.measure_steps(parsed(Workload, given), methods, with_peers)
    if given or options.only:
        raise InputError("with --config, the work is set by key=value and not by other options")
    start_jax()
    from vagen_jax.benchmarks.configured_step import measure_step

    return measure_step(config_of(options))
