"""The same as `vagen-jax view`, with the code of this checkout."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from vagen_jax.cli import main

raise SystemExit(main(["view", *sys.argv[1:]]))
