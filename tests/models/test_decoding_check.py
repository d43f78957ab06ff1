from dataclasses import replace

from vagen_jax.models.decoding import kernel_cache
from vagen_jax.models.layers import kernels
from vagen_jax.models.layers.kernel_choice import Choice, checked
from vagen_jax.models.loading.dimensions import shipped_spec


def test_the_start_up_check_drops_a_kernel_that_decodes_past_the_filled_slots(monkeypatch):
    def unbounded(*arguments):
        *others, filled = arguments
        return kernel_cache._KERNELS["cudnn, emulated"](*others, filled + 1000)

    monkeypatch.setitem(kernels._KERNELS, "unbounded", kernels._KERNELS["cudnn, emulated"])
    monkeypatch.setitem(kernel_cache._KERNELS, "unbounded", unbounded)
    config = replace(shipped_spec("Qwen/Qwen2.5-VL-3B-Instruct").config, dtype="bfloat16")
    assert "fall-back: unbounded differs" in checked(Choice("unbounded", ""), "auto", config).reason
