"""Environments that run in Python or on a server, behind VAGEN's four async methods."""

from vagen_jax.envs_host.base import GymImageEnv

__all__ = ["GymImageEnv"]
