"""Attention on a Hopper GPU, as Pallas kernels for Mosaic GPU. They need JAX 0.11."""
