"""What `import vagen_jax` offers, and that it leaves a program's own state alone."""

import sys

import pytest

import vagen_jax
from tests.commands import ROOT, run_plainly
from vagen_jax import InputError, Trainer, load_config, load_policy

WATCHED = """
import logging, os, signal, sys, warnings
import vagen_jax
assert "jax" not in sys.modules

import jax, scipy.optimize, transformers  # These add filters for warnings of their own.

options = list(jax.config.values)  # Parts of JAX declare further ones as they load.

def state():
    loggers = logging.getLogger(), logging.getLogger("absl"), logging.getLogger("asyncio")
    return (
        dict(os.environ), list(sys.path), list(warnings.filters),
        {name: jax.config.values[name] for name in options},
        [(each.level, list(each.handlers), list(each.filters)) for each in loggers],
        [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)],
    )

before = state()
from vagen_jax import Trainer, load_config, load_policy
assert state() == before, [(a, b) for a, b in zip(before, state()) if a != b]
jax.config.update("jax_num_cpu_devices", 3)  # Refused once a backend has started.
print(jax.device_count(), "torch" in sys.modules)
"""


def test_importing_changes_no_global_state_and_starts_no_backend():
    assert run_plainly([sys.executable, "-c", WATCHED], cwd=ROOT).split() == ["3", "False"]


def test_every_public_name_exists_and_says_what_it_does():
    assert all(getattr(vagen_jax, name).__doc__ for name in dir(vagen_jax))
    assert not hasattr(vagen_jax, "Job")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"config": "sokoban"}, "load_config"),
        ({"config": {"seed": 1}}, "load_config"),
        ({"run_dir": 3}, "run_dir should be"),
        ({"run_dir": ""}, "run_dir should be"),
        ({"run_dir": __file__}, "cannot use"),
        ({"callbacks": print}, "list of functions"),
        ({"callbacks": ["print"]}, "list of functions"),
    ],
)
def test_a_bad_argument_to_the_trainer_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        Trainer(**{"config": load_config("sokoban", preset="cpu")} | arguments)


@pytest.mark.parametrize("name", [None, "", 3])
def test_a_policy_needs_a_name(name):
    with pytest.raises(InputError):
        load_policy(name)
