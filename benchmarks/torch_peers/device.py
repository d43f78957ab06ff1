"""The device that PyTorch computes on: its set-up, its clock, its memory and its peak rate."""

import os
import time

import torch

from vagen_jax.benchmarks.timing import Timing, rate
from vagen_jax.runtime.accelerators import peak_host_memory

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def use_the_whole_machine() -> None:
    """Gives PyTorch as many threads as JAX takes, and a GPU's faster float32 products."""
    if hasattr(os, "sched_getaffinity"):
        torch.set_num_threads(len(os.sched_getaffinity(0)))
    torch.backends.cuda.matmul.allow_tf32 = True


def synchronised_time() -> float:
    """Waits for the device to finish its work, and reads the clock."""
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def peak_memory_bytes() -> int:
    return torch.cuda.max_memory_allocated() if DEVICE == "cuda" else peak_host_memory()


def matrix_rate(side: int, dtype: str, seconds: float) -> dict[str, Timing]:
    """Times a square product of random numbers, as "gflops"."""
    use_the_whole_machine()
    matrix = torch.rand(side, side, dtype=getattr(torch, dtype), device=DEVICE)
    return {"gflops": rate(lambda: (matrix @ matrix)[0, 0].item(), 2e-9 * side**3, seconds)}
