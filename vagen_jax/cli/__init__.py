"""The `vagen-jax` command."""

import os
import signal
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress

from vagen_jax.cli import verbs
from vagen_jax.cli.arguments import parse
from vagen_jax.errors import InputError, Stopped, TrainingError, first_line, printable
from vagen_jax.runtime import cluster

_LOST_CONTACT = ("gloo", "nccl", "coordination service", "connection reset", "connection closed")


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the command line, and returns its exit status.

    That is 0, or 1 if a run failed, 2 for bad input, 130 after Ctrl-C and 143 after SIGTERM.
    """
    # Without PyTorch, transformers would say that "models won't be available". Ours are.
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
    try:
        options = parse(list(sys.argv[1:] if arguments is None else arguments))
        return getattr(verbs, options.verb.replace("-", "_"))(options) or 0
    except Stopped as stop:
        _say(f"stopped: {stop}")
        return 128 + stop.signal
    except (InputError, TrainingError) as error:
        _say(f"error: {error}")
        return _leave(2 if isinstance(error, InputError) else 1)
    except KeyboardInterrupt:
        _say("interrupted")
        return _leave(128 + signal.SIGINT)
    except Exception as error:
        if not cluster.is_launched():
            raise
        if any(sign in str(error).lower() for sign in _LOST_CONTACT):
            cause = first_line(error)
            _say(f"error: lost contact with another host, or never had it: {cause}")
        else:
            traceback.print_exc()
        return _leave(1)


def _say(text: str) -> None:
    with suppress(BrokenPipeError):
        print(printable(text), file=sys.stderr, flush=True)


def _leave(status: int) -> int:
    """Returns `status`, or on several hosts exits with it at once.

    A normal exit there waits for the others, which may be dead or waiting for us.
    """
    if cluster.is_launched():
        cluster.leave(status)
    return status
