"""Compares a learner on the GPU with its twin on the CPU."""

from dataclasses import replace

import jax
import numpy as np

from vagen_jax.models.parallel.mesh import make_mesh
from vagen_jax.models.sharding import replicated
from vagen_jax.training.learner.losses import LossWeights, loss_gradients


def on_the_cpu(learner, **changes):
    """The learner in float32, with XLA's attention and without light remat."""
    cpu = make_mesh(devices=jax.devices("cpu"))
    plain = {"dtype": "float32", "attention": "xla", "light_remat": False} | changes
    return replace(learner, model=replace(learner.model, mesh=cpu.abstract_mesh, **plain), mesh=cpu)


def errors_and_norms(learner, reference, weights, data):
    """For each trained array, the norms of its gradient's error and of the reference's gradient."""

    def gradients(each):
        placed = jax.device_put(jax.device_get(weights), replicated(each.mesh))
        found = loss_gradients(each, *placed, each.microbatches(data), LossWeights(sft=1.0))
        return jax.device_get(found[0])

    found, expected = gradients(learner), gradients(reference)
    norm = np.linalg.norm
    return {name: (norm(found[name] - each), norm(each)) for name, each in expected.items()}
