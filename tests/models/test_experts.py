"""Mixtures of experts: every choice of experts, their cost, their sharding and their files."""

import json
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from tests import conversations, pretrained, tiny
from tests.references import folders
from vagen_jax import load_policy
from vagen_jax.models.config import ExpertsConfig
from vagen_jax.models.layers.experts import UNKNOWN, MixtureOfExperts
from vagen_jax.models.parallel.mesh import make_mesh
from vagen_jax.models.parameters import map_named

WIDTH, INNER, ACTIVE = 64, 32, 2


def layer(experts, mesh=None):
    config, generator = tiny.model().config, np.random.default_rng(0)
    decoder = replace(config.decoder, experts=ExpertsConfig((0,), experts, ACTIVE, INNER, True))
    made = MixtureOfExperts(replace(config, decoder=decoder, mesh=mesh and mesh.abstract_mesh))
    return map_named(lambda _, a: 0.2 * generator.standard_normal(a.shape, np.float32), made)


def token_by_token(mixture, x, chosen):
    shares = jnp.take_along_axis(jax.nn.softmax(x @ mixture.gate.kernel[...]), chosen, -1)
    gate, up = jnp.einsum(
        "btw,btkwgi->gbtki", x, jnp.asarray(mixture.experts.gate_up_proj[...])[chosen]
    )
    down = jnp.asarray(mixture.experts.down_proj[...])[chosen]
    return jnp.einsum(
        "btki,btkiw,btk->btw", jax.nn.silu(gate) * up, down, shares / shares.sum(-1, keepdims=True)
    )


@pytest.mark.parametrize(
    ("experts", "rows", "time", "axes"),
    [
        (32, 1, 1, None),
        (4, 2, 3, None),
        (32, 2, 200, None),
        (32, 4, 50, (2, 2, 2)),
        (8, 1, 9, (2, 2, 2)),
    ],
)
@pytest.mark.parametrize("is_lopsided", [False, True])
def test_outputs_and_gradients_are_those_of_each_token_alone(
    experts, rows, time, axes, is_lopsided
):
    generator, mesh = np.random.default_rng(1), axes and make_mesh(*axes)
    x, weights = generator.standard_normal((2, rows, time, WIDTH), np.float32)
    chosen = np.sort(generator.random((rows, time, experts)).argsort(-1)[..., :ACTIVE])
    chosen[...] = [0, experts - 1] if is_lopsided else chosen

    def total(function, mixture, x):
        return (function(mixture, x, chosen) * weights).sum(), function(mixture, x, chosen)

    def run(function, mixture):
        given = jax.device_put(x, mesh and jax.NamedSharding(mesh, jax.P()))
        return jax.tree.leaves(
            jax.jit(jax.grad(partial(total, function), (0, 1), has_aux=True))(mixture, given)
        )

    found = run(lambda mixture, *given: mixture(*given)[0], layer(experts, mesh))
    for ours, expected in zip(found, run(token_by_token, layer(experts)), strict=True):
        np.testing.assert_allclose(ours, expected, atol=2e-5 * abs(expected).max() + 1e-4)


def test_the_router_chooses_only_where_no_experts_are_given():
    mixture, x = layer(8), np.random.default_rng(2).standard_normal((1, 6, WIDTH), np.float32)
    expected = np.sort((x @ mixture.gate.kernel[...]).argsort(-1)[..., -ACTIVE:])
    given = np.full_like(expected, UNKNOWN)
    given[:, :3] = expected[:, :3] = [3, 5]
    np.testing.assert_array_equal(mixture(x, given)[1], expected)


def test_the_cost_follows_the_active_experts():
    def flops(experts):
        x = jax.ShapeDtypeStruct((1, 16384, WIDTH), jnp.float32)
        program = jax.jit(lambda mixture, x: mixture(x, None)[0]).lower(layer(experts), x)
        return program.cost_analysis()["flops"] - 2 * x.size * experts  # Less the router's.

    needed = 16384 * ACTIVE * 6 * WIDTH * INNER
    assert needed < flops(8) < flops(64) < 1.5 * needed


@pytest.mark.slow
@pytest.mark.parametrize("family", ["qwen3_moe", "qwen3_vl_moe"])
def test_experts_load_as_published_and_as_transformers_holds_them(family, tmp_path):
    folder, messages = pretrained.copy(family, tmp_path / "model"), conversations.TEXT_ONLY
    saved = load_file(folder / "model.safetensors")
    held = {k: v.numpy() for k, v in folders.load_model(folder).state_dict().items()}
    turned = {
        k: np.ascontiguousarray(v.swapaxes(1, 2) if v.ndim == 3 else v) for k, v in held.items()
    }
    expected = load_policy(folder).score(messages)[1]
    assert any("experts.11.up_proj" in key for key in saved) == (family == "qwen3_moe")
    for tensors in [held, turned][: 1 + (family == "qwen3_vl_moe")]:
        save_file(tensors, folder / "model.safetensors")
        np.testing.assert_array_equal(load_policy(folder).score(messages)[1], expected)
    config = json.loads((folder / "config.json").read_text())
    config.get("text_config", config)["num_experts_per_tok"] = 13
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(ValueError, match="num_experts_per_tok=13"):
        load_policy(folder)
