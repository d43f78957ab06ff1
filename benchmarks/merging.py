"""Measures what merging adapters in bfloat16 adds to the gap between sampler and learner.

Run it with `python -m vagen_jax.benchmarks.merging`. It uses SmolVLM-256M's real weights.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from vagen_jax.collectors.device import DeviceCollector
from vagen_jax.config.resolve import resolve
from vagen_jax.models.layers.lora import dithered
from vagen_jax.models.parameters import Weights, named_leaves, with_weights
from vagen_jax.models.policy import Policy, split_weights
from vagen_jax.rollout.record.batch import Targets
from vagen_jax.rollout.sampling.keys import Phase, episode_seeds
from vagen_jax.rollout.trajectory import Trajectory
from vagen_jax.training.learner.data import TrainingData
from vagen_jax.training.learner.losses import LossWeights, loss_gradients
from vagen_jax.training.learner.passes import Learner

_KEYS = (
    *("model.lora_rank=64", "model.lora_targets=null", "model.scan_layers=true"),
    *("rollout.constrained=false", "rollout.max_reply_tokens=32", "rollout.temperature=0.7"),
)
_SIZES = 1e-5, 4e-5, 2e-4  # Of B's entries. An update at a rate of 1e-5 adds up to 1e-5.
_ROUNDINGS = {"nearest": jnp.bfloat16, "dithered": dithered}
_SEEDS = episode_seeds(0, Phase.TRAINING, 0, 32)


def main() -> None:
    collector = _collector()
    policy = collector.model.initial_policy(collector.config.seed)
    played = collector.play(policy, collector.training_levels(_SEEDS), _SEEDS)
    learner = _learner(collector)
    direction = _adams_direction(learner, policy, played)
    print("Every figure is a mean of absolute differences in the log-probs of sampled tokens.")
    _compare_roundings(learner, policy, played, direction)
    _compare_samplers(direction)


def _collector(*keys: str) -> DeviceCollector:
    return DeviceCollector.prepare(resolve("smolvlm_rl", overrides=(*_KEYS, *keys))[0])


def _learner(collector: DeviceCollector) -> Learner:
    return Learner.of(collector.config, collector.dialogue.distribution, collector.model)


def _compare_roundings(
    learner: Learner, policy: Policy, played: Trajectory, direction: Weights
) -> None:
    """Rounds the merged weights and nothing else, so that no other error hides this one."""
    weights, lora = named_leaves(policy), policy.config.lora
    assert lora is not None
    changes = {
        name.replace("lora_b", "kernel"): weights[name.replace("lora_b", "lora_a")] @ signs
        for name, signs in direction.items()
    }

    def logprobs(kernels: Weights) -> Float[np.ndarray, " token"]:
        wide = jax.tree.map(jnp.float32, kernels)
        scores = learner.forward(with_weights(policy, wide), TrainingData.of_episodes(played))
        return np.asarray(scores.logprobs[played.loss_mask.ravel()])

    before = logprobs({})
    for size in _SIZES:
        scale = size * lora.alpha / lora.rank
        exact = {name: weights[name] + scale * change for name, change in changes.items()}
        effect = logprobs(exact) - before
        print(f"B of {size:g}: an effect of {abs(effect).mean():.4f} on {len(effect)} tokens")
        for name, rounding in _ROUNDINGS.items():
            kept = logprobs(jax.tree.map(rounding, exact)) - before
            share, gap = kept @ effect / (effect @ effect), abs(kept - effect).mean()
            print(f"  {name}: an error of {gap:.4f}, and {share:.0%} of the effect", flush=True)


def _compare_samplers(direction: Weights) -> None:
    """Plays and scores in bfloat16, as a run does."""
    merged = _collector("model.dtype=bfloat16")
    unmerged = _collector("model.dtype=bfloat16", "rollout.gather_weights=false")
    base, levels = merged.model.initial_policy(merged.config.seed), merged.training_levels(_SEEDS)
    for name, sampler in {"unmerged": unmerged, "merged": merged}.items():
        for size in _SIZES:
            policy = with_weights(base, {key: size * signs for key, signs in direction.items()})
            played = sampler.play(policy, levels, _SEEDS)
            scores = _learner(merged).forward(policy, TrainingData.of_episodes(played))
            gaps = abs(scores.logprobs - played.reply.logprobs.ravel())
            gap = gaps[played.loss_mask.ravel()].mean()
            print(f"B of {size:g}, {name}: a gap of {gap:.4f}", flush=True)


def _adams_direction(learner: Learner, policy: Policy, played: Trajectory) -> Weights:
    """Returns the signs of a policy gradient for each B, which is Adam's first update."""
    episodes, targets = np.arange(len(played.ids)), Targets.supervised(played.advantage_mask)
    won = jnp.where(episodes % 2, -1, 1)[:, None, None]  # As if every other episode had.
    targets = targets._replace(
        old_logprobs=played.reply.logprobs,
        advantages=won * targets.sft_weights,
        policy_weights=targets.sft_weights,
    )
    batches = learner.microbatches(TrainingData.of_episodes(played, targets))
    gradients, _ = loss_gradients(learner, *split_weights(policy), batches, LossWeights())
    return {name: -jnp.sign(g) for name, g in gradients.items() if name.endswith("lora_b")}


if __name__ == "__main__":
    main()
