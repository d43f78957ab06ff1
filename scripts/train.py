"""The same as `vagen-jax train`."""

import sys

from vagen_jax.cli import main

raise SystemExit(main(["train", *sys.argv[1:]]))
