"""Attention on a Hopper GPU, as Pallas kernels for Mosaic GPU. They need JAX 0.11."""

ROWS_PER_COPY = 8  # The GPU copies whole groups of so many rows.
