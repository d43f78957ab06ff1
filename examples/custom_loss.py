"""Trains with a soft gate on the ratio: python examples/custom_loss.py [key=value ...]"""

import sys

import jax

from vagen_jax import Trainer, algorithms, load_config


def soft_gate(tokens: algorithms.Tokens) -> jax.Array:
    return -4 * jax.nn.sigmoid(tokens.ratio - 1) * tokens.advantages


Trainer(load_config("sokoban", "algorithm.loss=__main__:soft_gate", *sys.argv[1:])).fit()
