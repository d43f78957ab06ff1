"""The same as `vagen-jax evaluate`."""

import sys

from vagen_jax.cli import main

raise SystemExit(main(["evaluate", *sys.argv[1:]]))
