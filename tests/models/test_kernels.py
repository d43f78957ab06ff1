"""The attention kernels, as far as a CPU can run them, and how one is chosen."""

from dataclasses import replace
from types import SimpleNamespace

import jax
import numpy as np
import pytest
import torch

from vagen_jax.errors import InputError
from vagen_jax.models.config import WindowConfig
from vagen_jax.models.decoding import kernel_cache
from vagen_jax.models.layers import kernels
from vagen_jax.models.layers.kernel_choice import Choice, checked, choose_kernel
from vagen_jax.models.loading.dimensions import shipped_spec
from vagen_jax.models.parallel.mesh import make_mesh

QWEN = replace(shipped_spec("Qwen/Qwen2.5-VL-3B-Instruct").config, dtype="bfloat16")
V100, A100, H100, B200 = (
    SimpleNamespace(platform="gpu", compute_capability=c) for c in ("7.0", "8.0", "9.0", "10.0")
)
SLIDING = replace(QWEN.decoder, window=WindowConfig((0,), 8, QWEN.decoder.rope_frequencies))
TPU = SimpleNamespace(platform="tpu")


# A prefix of 100 tokens, a branch that forks after 20, another that does not, and padding.
PATHS = [[*range(140)], [*range(120), *range(140, 270)], [*range(100), *range(270, 290)], [290]]
UNTIL = np.repeat([290, 270, 140, 270, 290, 291], [100, 20, 20, 130, 20, 1])


@pytest.mark.parametrize("kernel", ["xla", "splash, emulated", "cudnn, emulated"])
@pytest.mark.parametrize(
    ("wanted", "mesh"), [(None, (1, 2, 4)), ([*range(110, 291, 2), 119, 5], (1, 1, 1))]
)
def test_outputs_and_gradients_match_pytorchs_on_each_conversation_alone(kernel, wanted, mesh):
    generator, size = np.random.default_rng(0), 16 if kernel == "xla" else 64
    chosen = np.arange(len(UNTIL)) if wanted is None else np.array(wanted)
    queries, keys, values = (
        generator.standard_normal((2, len(UNTIL), heads, size), np.float32) for heads in (4, 2, 2)
    )
    cotangent = generator.standard_normal((2, len(chosen), 4, size), np.float32)
    config = replace(QWEN, attention=kernel, mesh=make_mesh(*mesh).abstract_mesh)

    def attend(queries, keys, values):
        slots, until = wanted and np.tile(chosen, (2, 1)), np.tile(UNTIL, (2, 1))
        return kernels.attend_packed(queries[:, chosen], keys, values, slots, until, config)

    def with_gradients(*inputs):
        mixed, pull_back = jax.vjp(attend, *inputs)
        return mixed.reshape(cotangent.shape), *pull_back(cotangent.reshape(mixed.shape))

    everywhere = jax.NamedSharding(make_mesh(*mesh), jax.P())
    ours = jax.jit(with_gradients)(*jax.device_put((queries, keys, values), everywhere))
    inputs = [torch.tensor(part, requires_grad=True) for part in (queries, keys, values)]
    expected = torch.zeros(queries.shape)
    for path in PATHS:
        expected[:, path] = torch.nn.functional.scaled_dot_product_attention(
            *(part[:, path].transpose(1, 2) for part in inputs), is_causal=True, enable_gqa=True
        ).transpose(1, 2)
    expected[:, chosen].backward(torch.tensor(cotangent))
    theirs = [expected[:, chosen].detach(), *(x.grad for x in inputs)]
    for found, right in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(found, right, atol=2e-5)


def test_kv_heads_are_repeated_for_a_tp_that_is_no_multiple_of_them():
    generator, mesh = np.random.default_rng(0), make_mesh(tp=3)
    parts = [generator.standard_normal((1, 5, n, 8), np.float32) for n in (6, 2, 2)]
    config = replace(QWEN, attention="cudnn, emulated", mesh=mesh.abstract_mesh)
    inputs = jax.device_put([*parts, None, np.full((1, 5), 5)], jax.NamedSharding(mesh, jax.P()))
    found = jax.jit(kernels.attend_packed, static_argnums=5)(*inputs, config)
    expected = jax.nn.dot_product_attention(*parts, is_causal=True)
    np.testing.assert_allclose(found, expected.reshape(1, 5, -1), atol=1e-5)


@pytest.mark.parametrize(
    ("device", "changes", "kernel", "reason"),
    [
        (H100, {}, "mosaic", "on a Hopper GPU"),
        (A100, {}, "cudnn", "on a GPU"),
        (B200, {}, "cudnn", "on a GPU"),
        (H100, {"decoder": replace(QWEN.decoder, head_size=256)}, "cudnn", "on a GPU"),
        (H100, {"decoder": SLIDING}, "cudnn", "on a GPU"),
        (TPU, {}, "splash", "on a TPU"),
        (V100, {}, "xla", "from Ampere on"),
        (H100, {"dtype": "float32"}, "xla", "needs model.dtype=bfloat16"),
        (TPU, {"decoder": replace(QWEN.decoder, head_size=16)}, "xla", "64 channels"),
    ],
)
def test_the_choice_follows_platform_and_shape(device, changes, kernel, reason, monkeypatch):
    monkeypatch.setattr(jax, "__version_info__", (0, 11, 2))
    choice = choose_kernel("auto", replace(QWEN, **changes), device)
    assert choice.name == kernel
    assert reason in choice.reason
    assert choose_kernel("xla", QWEN, device).name == "xla"


def test_a_hopper_gpu_takes_cudnn_if_asked_or_on_an_older_jax(monkeypatch):
    monkeypatch.setattr(jax, "__version_info__", (0, 11, 2))
    assert choose_kernel("cudnn", QWEN, H100).name == "cudnn"
    monkeypatch.setattr(jax, "__version_info__", (0, 10, 1))
    assert choose_kernel("auto", QWEN, H100).name == "cudnn"


def test_mosaic_falls_back_to_cudnn_and_says_why(monkeypatch):
    for table in (kernels._KERNELS, kernel_cache._KERNELS):
        monkeypatch.setitem(table, "cudnn", table["cudnn, emulated"])
    own = replace(
        QWEN, decoder=replace(QWEN.decoder, heads=4)
    )  # No other test shares its programs.
    choice = checked(Choice("mosaic", ""), "auto", own)
    assert choice.name == "cudnn"
    assert "fall-back: mosaic failed" in choice.reason


def test_the_start_up_check_passes_a_sound_kernel_and_drops_one_that_cannot_run():
    assert checked(Choice("cudnn, emulated", ""), "auto", QWEN).name == "cudnn, emulated"
    assert "fall-back: cudnn failed" in checked(Choice("cudnn", ""), "auto", QWEN).reason
    with pytest.raises(InputError, match="model.attention=cudnn: cudnn failed"):
        checked(Choice("cudnn", ""), "cudnn", QWEN)


def test_the_start_up_check_finds_a_wrong_gradient_behind_a_right_output(monkeypatch):
    def flawed(queries, keys, *others):
        keys = 0.8 * keys + jax.lax.stop_gradient(0.2 * keys)
        return kernels._KERNELS["cudnn, emulated"](queries, keys, *others)

    monkeypatch.setitem(kernels._KERNELS, "flawed", flawed)
    choice = checked(Choice("flawed", ""), "auto", QWEN)
    assert choice == ("xla", "as a fall-back: flawed differs from XLA by 0.2")
