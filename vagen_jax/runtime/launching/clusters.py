"""The commands that start a job under Slurm and on a Cloud TPU pod."""

import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from typing import NamedTuple

from vagen_jax.errors import InputError
from vagen_jax.runtime import cluster
from vagen_jax.runtime.launching.slurm_limits import default_limits


class Submission(NamedTuple):
    command: list[str]

    def run(self, dry_run: bool) -> int:
        if dry_run:
            print(shlex.join(self.command))
            return 0
        if shutil.which(self.command[0]) is None:
            raise InputError(f"{self.command[0]} is not on the PATH")
        return subprocess.run(self.command).returncode


def slurm(
    arguments: Sequence[str], nodes: int, gpus: int, options: Sequence[str], patience: int
) -> Submission:
    """One process on each node, with all its GPUs, from this folder and this Python."""
    settings = {"JAX_LOCAL_DEVICE_IDS": ",".join(map(str, range(gpus)))}  # Else it takes only one.
    host = _on_a_host("slurm", sys.executable, arguments, patience, settings)
    return Submission(
        [
            *("sbatch", "--job-name=vagen-jax", f"--nodes={nodes}", "--ntasks-per-node=1"),
            *(f"--gpus-per-node={gpus}", "--exclusive", *default_limits(options)),
            *options,
            f"--wrap=exec srun --cpu-bind=none {host}",
        ]
    )


def tpu_pod(
    arguments: Sequence[str], name: str, python: str, options: Sequence[str], patience: int
) -> Submission:
    """Each worker must have the package already."""
    if name.startswith("-"):
        raise InputError(f"--tpu {name} is not the name of a TPU")
    host = _on_a_host("tpu", python, arguments, patience, {})
    ssh = "gcloud", "compute", "tpus", "tpu-vm", "ssh"
    return Submission([*ssh, name, "--worker=all", *options, f"--command=exec {host}"])


def _on_a_host(
    kind: str, python: str, arguments: Sequence[str], patience: int, settings: dict[str, str]
) -> str:
    """Quoted for the one shell that stands between here and there."""
    settings = {cluster.KIND: kind, cluster.PATIENCE: str(patience)} | settings
    variables = (f"{name}={value}" for name, value in settings.items())
    return shlex.join(["env", *variables, python, "-m", "vagen_jax", *arguments])
