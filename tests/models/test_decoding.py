"""What decoding does differently from a pass over whole rows."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from flax import nnx

from tests import pretrained, tiny
from tests.saved_runs import nudged
from tests.tiny import random_policy
from vagen_jax.models.config import LoraConfig
from vagen_jax.models.decoding.weights import for_decoding
from vagen_jax.models.layers.attention import KeyValues
from vagen_jax.models.layers.lora import AdaptedLinear
from vagen_jax.models.loading.dimensions import shipped_spec
from vagen_jax.models.loading.spec import ModelSpec
from vagen_jax.models.parallel.mesh import make_mesh
from vagen_jax.models.parameters import with_weights
from vagen_jax.models.sharding import check_mesh_divides, empty_cache
from vagen_jax.rollout.sampling.decoding import Context, prefill

QWEN = shipped_spec("Qwen/Qwen2.5-VL-3B-Instruct").config
PREFIX, SLOTS = 11, 300


def one_token(kernel, mesh, prefixes, filled, spoil_from=SLOTS):
    """Our attention, and PyTorch's over just the keys that each row should see."""
    generator, mesh = np.random.default_rng(0), make_mesh(*mesh)
    config = replace(QWEN, attention=kernel, mesh=mesh.abstract_mesh)
    queries = generator.standard_normal((4, 1, 16, 128), np.float32)
    prefix = generator.standard_normal((2, prefixes, PREFIX, 2, 128), np.float32)
    own = generator.standard_normal((2, 4, SLOTS, 2, 128), np.float32)
    own[:, :, spoil_from:] = np.nan

    @jax.jit
    def ours(queries, prefix, own, filled):
        [cache] = empty_cache((KeyValues.of(*prefix),), 4, SLOTS, config, mesh)
        cache = cache.write(*own.repeat(cache.heads // 2, axis=3), jnp.zeros(4, int))
        return cache.attend_to_filled(queries, filled)

    expected = []
    for row, length in enumerate(filled):
        seen = np.concatenate([prefix[:, row % prefixes], own[:, row, :length]], axis=1)
        parts = (torch.tensor(part).transpose(0, 1) for part in (queries[row], *seen))
        expected.append(torch.nn.functional.scaled_dot_product_attention(*parts, enable_gqa=True))
    inputs = jax.device_put(
        (queries, prefix, own, np.array(filled)), jax.NamedSharding(mesh, jax.P())
    )
    return ours(*inputs), np.reshape(expected, (4, 1, -1))


@pytest.mark.parametrize("kernel", ["xla", "cudnn, emulated"])
@pytest.mark.parametrize(("mesh", "prefixes"), [((1, 1, 1), 4), ((1, 2, 4), 1)])
def test_a_token_attends_as_in_pytorch(kernel, mesh, prefixes):
    np.testing.assert_allclose(*one_token(kernel, mesh, prefixes, [1, 128, 257, 300]), atol=1e-5)


def test_blocks_that_no_row_has_reached_are_not_read():
    """A masked slot that was read would spread its NaN."""
    found, expected = one_token("xla", (1, 1, 1), 1, [5, 128, 40, 1], spoil_from=128)
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("family", pretrained.CONFIGS)
def test_decodings_copy_of_the_weights_gives_the_same_logits(family):
    config, mesh = ModelSpec.load(pretrained.folder(family)).config, make_mesh()
    generator, ids, grids = np.random.default_rng(0), [5, 6, 7], []
    frames = generator.integers(256, size=(1, 64, 64, 3), dtype=np.uint8)
    if config.vision is not None:
        grids = [config.vision.token_grid(64, 64)]
        ids[1:1] = [config.image_token_id] * int(np.prod(grids))

    def logits(policy):
        context = Context.after(policy, np.array([3, 4]), 1, len(ids) + 1, mesh)
        images = policy.encode(frames) if grids else None
        context, _ = prefill(policy, context, np.array([ids]), np.array([len(ids)]), images, grids)
        return policy.logits(prefill(policy, context, np.array([[8]]), np.array([1]))[1])

    rough = nudged(random_policy(config, mesh, 0), 0, 0.05)
    found, expected = jax.jit(lambda own: (logits(for_decoding(own, mesh)), logits(own)))(rough)
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("size", [0, 1e-6, 1e-5, 1e-3])
def test_bfloat16_keeps_an_adapter_that_is_far_below_its_step_merged_or_not(size):
    generator, lora = np.random.default_rng(0), LoraConfig(4, 8, ())
    layer = AdaptedLinear(512, 768, lora, bias=False, dtype="bfloat16", rngs=nnx.Rngs(0))
    base = jnp.bfloat16(0.03 * generator.standard_normal((512, 768)))
    down, up = generator.standard_normal((512, 4)) / 4, size * generator.standard_normal((4, 768))
    layer = with_weights(
        layer, {"kernel": base, "lora_a": jnp.float32(down), "lora_b": jnp.float32(up)}
    )
    merged = layer.merged()
    change, wanted = np.float64(merged) - np.float64(base), 2 * down @ up
    assert merged.dtype == "bfloat16"
    assert (abs(change - wanted) <= abs(np.float64(base) + wanted) * 2**-7 + 1e-8).all()
    if not size:
        assert not change.any()
        return
    assert (change * wanted).sum() / (wanted**2).sum() == pytest.approx(1, abs=0.05)

    x = jnp.bfloat16(generator.standard_normal((1024, 512)))
    change, wanted = np.float64(layer(x)) - np.float64(x @ base), np.float64(x) @ wanted
    assert (change * wanted).sum() / (wanted**2).sum() == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("tied", [True, False])
def test_a_bfloat16_models_logits_and_their_gradients_match_exact_sums(tied):
    config = tiny.model().config
    config = replace(config, dtype="bfloat16", decoder=replace(config.decoder, tied_head=tied))
    policy, generator = random_policy(config, make_mesh(), 0), np.random.default_rng(0)
    name = "decoder.embed_tokens.embedding" if tied else "lm_head.kernel"
    sides = config.decoder.width, config.decoder.vocab_size
    hidden, head, cotangent = (
        np.float32(jnp.bfloat16(generator.standard_normal(shape)))
        for shape in [(5, sides[0]), sides, (5, sides[1])]
    )

    def logits(hidden, head):
        return with_weights(policy, {name: head.T if tied else head}).logits(jnp.bfloat16(hidden))

    found, pull_back = jax.vjp(logits, hidden, head)
    np.testing.assert_allclose(found, hidden @ head, atol=1e-4)
    for ours, exact in zip(
        pull_back(cotangent), (cotangent @ head.T, hidden.T @ cotangent), strict=True
    ):
        np.testing.assert_allclose(ours, exact, rtol=2**-7, atol=1e-4)


def test_eight_shards_take_qwen_although_they_do_not_divide_its_towers_mlp():
    assert QWEN.vision.mlp_width % 8
    check_mesh_divides(QWEN, fsdp=1, tp=8)
