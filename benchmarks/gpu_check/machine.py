"""Finds out what a machine has: its packages, its card, and the commit that is checked out."""

import platform
import subprocess
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib import metadata

from vagen_jax.benchmarks.gpu_check.parts import CHECKOUT, PARTS
from vagen_jax.errors import InputError

_CUDA_PACKAGES = "jax-cuda12-plugin", "jax-cuda13-plugin", "nvidia-cudnn-cu12", "nvidia-cudnn-cu13"
_SECONDS_TO_FIND_A_CARD = 120


def versions() -> dict[str, str]:
    """Returns the versions of Python and of every installed package that a part could use."""
    found = {"python": platform.python_version()}
    for name in sorted({*_packages(PARTS), *_CUDA_PACKAGES}):
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def check_packages(parts: Iterable[str], installed: Mapping[str, str]) -> None:
    """Raises one error that names all the packages which these parts need and cannot have."""
    if missing := sorted(_packages(parts) - installed.keys()):
        raise InputError(
            f"{sys.executable} lacks these packages: {' '.join(missing)}. With a network, "
            "pip install '.[cuda13,gpu-check]' brings them; without one, see docs/gpu.md"
        )


def card_name(environment: Mapping[str, str]) -> str:
    """Asks JAX for the card's name in a new process, so that this one never holds its memory."""
    command = [sys.executable, "-c", "import jax; print(jax.devices()[0].device_kind)"]
    try:
        asked = subprocess.run(
            command,
            env=environment,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_SECONDS_TO_FIND_A_CARD,
        )
    except subprocess.TimeoutExpired:
        raise InputError(f"JAX found no device in {_SECONDS_TO_FIND_A_CARD} s") from None
    if asked.returncode:
        cause = asked.stderr.strip().rpartition("\n")[2]
        raise InputError(f"JAX cannot start ({cause}); a GPU needs the cuda12 or cuda13 extra")
    return asked.stdout.strip().rpartition("\n")[2]


def commit() -> str | None:
    """Returns the commit, with "-dirty" if files have changed, or None if there is no history."""
    if not (CHECKOUT / ".git").exists():
        return None
    command = ["git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
    with suppress(OSError, subprocess.CalledProcessError):
        return subprocess.check_output(command, cwd=CHECKOUT, text=True).strip()
    return None


def _packages(parts: Iterable[str]) -> set[str]:
    return {package for part in parts for package in PARTS[part].packages}
