"""The same as `vagen-jax benchmark`."""

import sys

from vagen_jax.cli import main

raise SystemExit(main(["benchmark", *sys.argv[1:]]))
