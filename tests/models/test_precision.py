"""A float32 product asks a GPU for every bit, and nothing else is slowed by asking."""

import re
from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests import pretrained
from vagen_jax.collectors.device import DeviceCollector
from vagen_jax.config.resolve import resolve
from vagen_jax.models.layers.lora import joined_product
from vagen_jax.models.layers.precision import float32_product
from vagen_jax.runtime.planning.programs import programs

SMALL = (
    *("train.batch_size=8", "train.minibatch_size=8", "train.microbatch_size=4", "mesh.data=1"),
    *("train.length_buckets=1", "model.remat=true", "train.optimiser=adamw"),
    *("model.lora_rank=2", "model.freeze_tower=false", "model.scan_layers=true"),
)


def products(*keys, names=("rollout", "update")):
    """Counts each program's matrix products for CUDA, by type and by the precision asked for."""
    collector = DeviceCollector.prepare(resolve("frozenlake", "cpu", [*SMALL, *keys])[0])
    found = {}
    for name, traced in programs(collector, None, names):
        text = traced.lower(lowering_platforms=("cuda",)).as_text()
        assert "stablehlo.convolution" not in text
        # A product of two vectors is a plain sum, which no tensor core computes.
        dots = re.findall(r"stablehlo\.dot_general(.*) : \(tensor<(?:\d+x){2,}(\w+)>", text)
        found[name] = Counter((dtype, "HIGHEST" in options) for options, dtype in dots)
    assert found.keys() - {"optimiser"} == set(names)
    return {name: counts for name, counts in found.items() if counts}  # Adam has no products.


def test_a_float32_model_asks_for_float32_products():
    for counts in products("model.layers=1", "model.vision_layers=1").values():
        assert counts.keys() == {("f32", True)}


@pytest.mark.full
def test_muon_keeps_the_fast_products():
    counts = products("model.lora_rank=0", "train.optimiser=muon", names=["update"])
    assert counts["update"].keys() == {("f32", True)}
    assert counts["optimiser"].keys() == {("f32", False)}


@pytest.mark.full
def test_a_bfloat16_model_asks_for_nothing():
    for counts in products("model.layers=3", "model.dtype=bfloat16").values():
        assert counts["bf16", False]
        assert not any(is_asked for _, is_asked in counts)


@pytest.mark.full
@pytest.mark.parametrize("family", [*pretrained.VISION, *pretrained.TEXT])
def test_every_family_asks_for_float32_products(family):
    keys = *pretrained.keys(family, "rollout.max_reply_tokens=40"), *SMALL, "algorithm.kl_coef=0.01"
    for counts in products(*keys, names=("rollout", "baselines", "update")).values():
        assert counts.keys() == {("f32", True)}


def test_float32_logits_have_the_plain_gradient_and_none_for_each_row():
    x, matrix = (
        jax.random.normal(jax.random.key(0), shape, "bfloat16") for shape in [(5, 3, 7), (7, 11)]
    )

    def gradients(product):
        def loss(x, matrix):
            return (jax.vmap(product, (0, None))(x, matrix) * jnp.arange(11.0)).sum()

        return jax.jit(jax.grad(loss, (0, 1)))

    assert not re.search("5x(7x11|11x7)", gradients(float32_product).lower(x, matrix).as_text())
    ours, expected = (gradients(each)(x, matrix) for each in (float32_product, jnp.matmul))
    jax.tree.map(np.testing.assert_array_equal, ours, expected)


def test_a_joined_product_rounds_once_and_has_the_gradients_of_its_two_products():
    shapes, draw = [(2, 9, 24), (24, 40), (2, 9, 4), (4, 40)], np.random.default_rng(0).normal
    x, kernel, low, up = (jnp.asarray(draw(size=shape), "bfloat16") for shape in shapes)
    operands = x, kernel, low, up / 256  # The change is mostly under half a step of bfloat16.
    x, kernel, low, up = (np.asarray(each, np.float64) for each in operands)
    found, pull_back = jax.vjp(joined_product, *operands)
    np.testing.assert_array_equal(found, (x @ kernel + low @ up).astype(found.dtype))
    assert (found != operands[0] @ operands[1] + operands[2] @ operands[3]).any()

    d = np.asarray(found, np.float64)
    for_kernel, for_up = (np.einsum("bti,bto->io", each, d) for each in (x, low))
    expected = d @ kernel.T, for_kernel, d @ up.T, for_up
    for ours, theirs in zip(pull_back(found), expected, strict=True):
        np.testing.assert_allclose(np.asarray(ours, np.float64), theirs, rtol=2**-7)
