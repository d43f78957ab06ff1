"""Compiles a model's large programs with the options that suit the model and its devices."""

from collections.abc import Callable
from functools import update_wrapper
from typing import Any

import jax
from jax.sharding import Mesh
from jax.stages import Traced

from vagen_jax.models.policy import Policy

# XLA would compile and time many Triton kernels for each product, to beat cuBLAS at few of them.
_CUBLAS_ONLY = {"xla_gpu_enable_triton_gemm": False}
# XLA would join the matrices that read one input. That copies them for every token of a reply.
_APART = {"xla_gpu_dot_merger_threshold_mb": 0}


class ModelProgram:
    """Does what `jax.jit` does, but on a GPU leaves products to cuBLAS where it can.

    The function takes a policy first and a mesh later, or else a learner first, which has both.
    """

    def __init__(self, function: Callable[..., Any], decodes: bool = False, **options: Any) -> None:
        chosen = _CUBLAS_ONLY | _APART if decodes else _CUBLAS_ONLY
        self._plain = jax.jit(function, **options)
        self._with_cublas = jax.jit(function, compiler_options=chosen, **options)
        update_wrapper(self, function)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._jitted(*args, *kwargs.values())(*args, **kwargs)

    def trace(self, *args: Any, **kwargs: Any) -> Traced:
        return self._jitted(*args, *kwargs.values()).trace(*args, **kwargs)

    def _jitted(self, first: Any, *others: Any) -> Any:
        if isinstance(first, Policy):
            model, mesh = first.config, next(each for each in others if isinstance(each, Mesh))
        else:
            model, mesh = first.model, first.mesh
        # Only a Triton kernel can widen int8 weights, or pick out experts, as it reads them.
        needs_triton = model.int8 or model.decoder.experts is not None
        is_gpu = mesh.devices.flat[0].platform == "gpu"
        return self._with_cublas if is_gpu and not needs_triton else self._plain
