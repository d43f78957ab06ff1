import itertools
import json

import jax
import numpy as np
import pytest

from tests import tiny
from tests.tiny import random_policy
from vagen_jax.errors import InputError
from vagen_jax.models.parallel.mesh import make_mesh
from vagen_jax.runs.checkpoints import CheckpointStore
from vagen_jax.training.learner.optimiser import new_train_state


def learner_on(mesh, seed):
    learner = new_train_state(random_policy(tiny.model().config, mesh, seed), "muon", mesh)
    numbers = itertools.count(1000 * seed)
    return jax.tree.map(
        lambda x: jax.device_put(np.asarray(x) + next(numbers), x.sharding), learner
    )


def test_a_save_from_eight_devices_opens_on_one(tmp_path):
    saved = learner_on(make_mesh(2, 2, 2), seed=1)
    with CheckpointStore(tmp_path, keep=1) as store:
        store.save(7, {"learner": saved})
    with CheckpointStore(tmp_path) as store:
        restored = store.restore(store.latest_step(), {"learner": learner_on(make_mesh(), seed=2)})
    jax.tree.map(np.testing.assert_array_equal, restored["learner"], saved)
    assert all(len(leaf.devices()) == 1 for leaf in jax.tree.leaves(restored))


def test_a_checkpoint_of_a_later_format_is_refused(tmp_path):
    parts = {"part": {"weight": jax.numpy.ones(2)}}
    with CheckpointStore(tmp_path, keep=1) as store:
        store.save(0, parts)
    (tmp_path / "0/about/metadata").write_text(json.dumps({"version": 3}))
    with CheckpointStore(tmp_path) as store, pytest.raises(InputError, match="format version 3"):
        store.restore(0, parts)
