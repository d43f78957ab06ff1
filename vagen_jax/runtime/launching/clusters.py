"""The commands that start a job under Slurm and on a Cloud TPU pod."""

import argparse
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from typing import NamedTuple

from vagen_jax.errors import InputError
from vagen_jax.runtime import cluster

_SLURM_TIME = "12:00:00"
# A step, its validation, and a checkpoint of 100 GB on a shared file system.
_SECONDS_TO_SAVE = 600
# The options that stand for each of ours, with the variables that sbatch reads in their place.
_SPELLINGS = {
    "time": (("--time", "-t"), ("SBATCH_TIMELIMIT",)),
    "mem": (
        ("--mem", "--mem-per-cpu", "--mem-per-gpu"),
        ("SBATCH_MEM_PER_NODE", "SBATCH_MEM_PER_CPU", "SBATCH_MEM_PER_GPU"),
    ),
    "signal": (("--signal",), ("SBATCH_SIGNAL",)),
}


class Submission(NamedTuple):
    """A command that hands a job to a cluster."""

    command: list[str]

    def run(self, dry_run: bool) -> int:
        """Runs the command, or only prints it, and returns its exit status."""
        if dry_run:
            print(shlex.join(self.command))
            return 0
        if shutil.which(self.command[0]) is None:
            raise InputError(f"{self.command[0]} is not on the PATH")
        return subprocess.run(self.command).returncode


def slurm(
    arguments: Sequence[str], nodes: int, gpus: int, options: Sequence[str], patience: int
) -> Submission:
    """Returns an sbatch job of one process a node, with all its GPUs, this folder and Python."""
    settings = {"JAX_LOCAL_DEVICE_IDS": ",".join(map(str, range(gpus)))}  # Else it takes only one.
    host = _host_command("slurm", sys.executable, arguments, patience, settings)
    return Submission(
        [
            *("sbatch", "--job-name=vagen-jax", f"--nodes={nodes}", "--ntasks-per-node=1"),
            *(f"--gpus-per-node={gpus}", "--exclusive", *_default_limits(options)),
            *options,
            f"--wrap=exec srun --cpu-bind=none {host}",
        ]
    )


def tpu_pod(
    arguments: Sequence[str], name: str, python: str, options: Sequence[str], patience: int
) -> Submission:
    """Returns a gcloud command for all of a pod's workers, which must have the package already."""
    if name.startswith("-"):
        raise InputError(f"--tpu {name} is not the name of a TPU")
    host = _host_command("tpu", python, arguments, patience, {})
    ssh = "gcloud", "compute", "tpus", "tpu-vm", "ssh"
    return Submission([*ssh, name, "--worker=all", *options, f"--command=exec {host}"])


def _host_command(
    kind: str, python: str, arguments: Sequence[str], patience: int, settings: dict[str, str]
) -> str:
    """Returns what each host runs, quoted for the one shell that stands between here and there."""
    settings = {cluster.KIND: kind, cluster.PATIENCE: str(patience)} | settings
    variables = (f"{name}={value}" for name, value in settings.items())
    return shlex.join(["env", *variables, python, "-m", "vagen_jax", *arguments])


def _default_limits(options: Sequence[str]) -> list[str]:
    """Returns sbatch's options for whatever the user's own options and variables leave unset.

    Ours are left out rather than overridden, since an option beats a variable, and sbatch refuses
    two ways of asking for memory.
    """
    given = _given_limits(options)
    limit = _seconds(given.get("time", _SLURM_TIME))
    # A short job would otherwise be told to stop as soon as it began.
    warning = min(_SECONDS_TO_SAVE, limit // 3) if limit else _SECONDS_TO_SAVE
    ours = {
        "time": _SLURM_TIME,
        "mem": "0",
        "signal": f"TERM@{warning}",
    }  # 0 is all of a node's memory.
    return [f"--{name}={value}" for name, value in ours.items() if name not in given]


def _given_limits(options: Sequence[str]) -> dict[str, str]:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    for name, (flags, variables) in _SPELLINGS.items():
        inherited = next(filter(None, map(os.environ.get, variables)), None)
        parser.add_argument(*flags, dest=name, default=inherited)
    try:
        found, _ = parser.parse_known_args(options)
    except argparse.ArgumentError as error:
        raise InputError(f"--option: {error}") from None
    return {name: value for name, value in vars(found).items() if value is not None}


def _seconds(limit: str) -> int:
    """Reads a time limit in any of sbatch's forms. No limit is 0."""
    if limit.upper() in ("INFINITE", "UNLIMITED", "-1"):
        return 0
    if not re.fullmatch(r"(\d+-)?\d+(:\d+){0,2}", limit, re.ASCII):
        raise InputError(f"'{limit}' is not a Slurm time limit, such as 90, 12:00:00 or 2-12")
    days, _, clock = limit.rpartition("-")
    fields = list(map(int, clock.split(":")))
    units = (3600, 60, 1) if days or len(fields) == 3 else (60, 1)
    return 86_400 * int(days or 0) + sum(a * b for a, b in zip(fields, units, strict=False))
