"""What the scripts beside this file share: running a verb without installing the package."""

import sys
from pathlib import Path


def run(verb: str) -> None:
    """Runs `vagen-jax VERB` with this process's arguments, and exits with its status."""
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
    from vagen_jax.cli import main

    sys.exit(main([verb, *sys.argv[1:]]))
