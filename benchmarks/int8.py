"""Measures what `model.quantize=int8` does to log-probs and to memory.

Run it with `python -m vagen_jax.benchmarks.int8`. It uses SmolVLM-256M's real weights.
"""

import jax
import numpy as np

from vagen_jax.collectors.device import DeviceCollector
from vagen_jax.config.resolve import resolve
from vagen_jax.rollout.sampling.keys import Phase, episode_seeds
from vagen_jax.training.learner.data import TrainingData
from vagen_jax.training.learner.passes import Learner

_KEYS = "rollout.constrained=false", "rollout.max_reply_tokens=32", "train.length_buckets=1"
_SEEDS = episode_seeds(0, Phase.TRAINING, 0, 32)


def main() -> None:
    exact = _collector()
    played = exact.play(exact.model.initial_policy(0), exact.training_levels(_SEEDS), _SEEDS)
    data, mask = TrainingData.of_episodes(played), played.loss_mask.ravel()
    print(f"Log-probs of {mask.sum()} tokens that were sampled in float32, less the sampler's.")
    for dtype in ("float32", "bfloat16"):
        for quantize in ("null", "int8"):
            own = _collector(f"model.dtype={dtype}", f"model.quantize={quantize}")
            learner = Learner.of(own.config, own.dialogue.distribution, own.model)
            policy = own.model.initial_policy(0)
            gaps = (learner.forward(policy, data).logprobs - np.ravel(played.reply.logprobs))[mask]
            size = sum(array.nbytes for array in jax.tree.leaves(policy)) / 1e6
            print(
                f"model.dtype={dtype} model.quantize={quantize}: {size:.0f} MB of weights; "
                f"{abs(gaps).mean():.2g} on average, {abs(gaps).max():.2g} at most"
            )


def _collector(*keys: str) -> DeviceCollector:
    return DeviceCollector.prepare(resolve("smolvlm_rl", overrides=(*_KEYS, *keys))[0])


if __name__ == "__main__":
    main()
