"""The time, the memory and the warning signal that a Slurm job asks for, unless its user has."""

import argparse
import os
import re
from collections.abc import Sequence

from vagen_jax.errors import InputError

_TIME = "12:00:00"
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


def default_limits(options: Sequence[str]) -> list[str]:
    """Returns sbatch's options for whatever the user's own options and variables leave unset.

    Ours are left out rather than overridden, since an option beats a variable, and sbatch refuses
    two ways of asking for memory.
    """
    given = _given(options)
    limit = _seconds(given.get("time", _TIME))
    # A short job would otherwise be told to stop as soon as it began.
    warning = min(_SECONDS_TO_SAVE, limit // 3) if limit else _SECONDS_TO_SAVE
    ours = {"time": _TIME, "mem": "0", "signal": f"TERM@{warning}"}  # 0 is all of a node's memory.
    return [f"--{name}={value}" for name, value in ours.items() if name not in given]


def _given(options: Sequence[str]) -> dict[str, str]:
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
