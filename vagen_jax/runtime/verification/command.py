"""`vagen-jax verify`: a model's parity, the attention kernel, the bfloat16 gap and one update."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import partial
from importlib.util import find_spec
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image

from vagen_jax.collectors.collector import Collector
from vagen_jax.collectors.opening import prepare_collector
from vagen_jax.config.schema import Config
from vagen_jax.errors import TrainingError
from vagen_jax.inference import ChatPolicy
from vagen_jax.models.layers.kernel_choice import TOLERANCE, kernel_error
from vagen_jax.models.loading.settings import ModelSettings
from vagen_jax.models.loading.source import initial_policy, open_model
from vagen_jax.models.parallel.mesh import make_mesh
from vagen_jax.models.parameters import Weights
from vagen_jax.runtime import hosts
from vagen_jax.runtime.progress import say
from vagen_jax.runtime.verification.check import Check
from vagen_jax.runtime.verification.reference import reference_logprobs
from vagen_jax.training.state import first_state
from vagen_jax.training.step import train_step

_PARITY = 5e-3
_MEAN_GAP = 0.05  # Ratios are then well inside PPO's clip.


def report(checks: Iterable[Check]) -> None:
    """Prints each check as it is made. Raises TrainingError if any failed."""
    failed = []
    for check in checks:
        say(str(check))
        failed += [check.name] * (check.passed is False)
    if failed:
        raise TrainingError(f"these checks failed: {', '.join(failed)}")


def checks_of(config: Config) -> Iterator[Check]:
    """Yields the checks. The step is the config's, but in bfloat16, small and judged by rule."""
    size = max(config.train.minibatch_size, jax.device_count())
    size += -size % config.group_size
    rate = max(config.train.learning_rate, 1e-6)
    small = {"batch_size": size, "minibatch_size": size, "learning_rate": rate, "warmup_steps": 0}
    config = config.changed(model={"dtype": "bfloat16"}, judge={"kind": "exact"}, train=small)
    with closing(hosts.together(partial(prepare_collector, config, None))) as collector:
        say(f"{config.model.name} on {jax.device_count()} x {jax.devices()[0].device_kind}")
        yield _parity(collector.config.model)
        kernel = _kernel(collector)
        yield kernel
        if kernel.passed is not False:
            yield from _one_step(collector)


def _parity(settings: ModelSettings) -> Check:
    name = "parity with transformers"
    if not settings.is_pretrained:
        return Check(name, None, "the model has no published weights")
    if find_spec("torch") is None or jax.process_count() > 1:
        return Check(name, None, "it needs PyTorch, whose CPU build will do, and a single host")
    model = open_model(ModelSettings(name=settings.name, revision=settings.revision))
    assert model.weights is not None
    generator, sees = np.random.default_rng(0), model.config.vision is not None
    sizes = [(84, 140), (168, 112)] * sees
    images = [Image.fromarray(generator.integers(256, size=(*s, 3), dtype=np.uint8)) for s in sizes]
    parts = [{"type": "image", "image": image} for image in images]
    messages: list[dict[str, Any]] = [
        {"role": "user", "content": [*parts, {"type": "text", "text": "Where is the box?"}]},
        {"role": "assistant", "content": "It is above you, and a little to the left."},
    ]
    # In full precision, and on the CPU: in float32 a large model may not fit one accelerator.
    mesh = make_mesh(devices=jax.devices("cpu")[:1])
    with jax.default_device(mesh.devices.flat[0]):
        weights = partial(initial_policy, model, model.config, mesh, 0)
        ids, ours = ChatPolicy(weights, model, mesh).score(messages)
    gap = float(abs(ours - reference_logprobs(model, model.weights.folder, ids, images)).max())
    return Check(name, gap < _PARITY, f"log-probs differ by up to {gap:.1e} over {len(ids)} tokens")


def _kernel(collector: Collector) -> Check:
    name, (kernel, reason) = "attention kernel", collector.model.attention
    if kernel == "xla":
        return Check(name, None, f"XLA's own is in use, {reason}")
    try:
        error = kernel_error(collector.model.config)
    except Exception as failure:  # Kernels refuse a device or a library under many classes.
        return Check(name, False, f"{kernel}: {failure}; model.attention=xla avoids it")
    return Check(name, error < TOLERANCE, f"{kernel} is within {error:.1e} of XLA, gradients too")


def _one_step(collector: Collector) -> Iterator[Check]:
    config, model = collector.config, collector.model
    state = first_state(config, model.mesh, model.initial_policy(config.seed))
    before = jax.device_get(_sums(state.actor.weights))
    state, metrics, _ = train_step(collector, state, step=1)
    mean, most = metrics["train/logprob_gap_mean"], metrics["train/logprob_gap"]
    gaps = f"sampler and learner differ by {mean:.1e} on average, and {most:.1e} at most"
    yield Check("bfloat16 log-prob gap", mean < _MEAN_GAP, gaps)

    after = jax.device_get(_sums(state.actor.weights))
    moved = sum(before[name] != after[name] for name in before)
    norm, peak = metrics["train/grad_norm"], metrics["time/peak_memory_gib"]
    detail = f"gradient norm {norm:.3g}; {moved} of {len(before)} arrays moved; peak {peak:.1f} GiB"
    yield Check("one update", bool(moved and not metrics["train/skipped_updates"]), detail)


@jax.jit
def _sums(weights: Weights) -> Weights:
    """Sums each array's bits, so that the least change shows and no second copy is needed."""
    return jax.tree.map(lambda w: jax.lax.bitcast_convert_type(w, jnp.uint32).sum(), weights)
