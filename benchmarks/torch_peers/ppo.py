"""PPO's update in plain PyTorch, for any peer's policy."""

from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

import torch

from vagen_jax.benchmarks.models.workload import LEARNING_RATE
from vagen_jax.benchmarks.torch_peers.device import DEVICE

_CLIP, _VALUE_CLIP, _KL, _ENTROPY, _TURN_DISCOUNT = 0.2, 0.5, 0.001, 0.001, 0.95


class Episodes(NamedTuple):
    """A peer's rollout, as tensors."""

    ids: Any  # [episode, slot], from the system prompt on.
    images: Any  # Each episode's frames, in the form that the policy reads.
    reply_slots: Any  # [turn, token]


class PeerPolicy(Protocol):
    """What the trainer needs of a policy. It trains the weights that require a gradient."""

    model: Any

    def hidden_states(self, episodes: Episodes, rows: Any) -> Any: ...

    def logits(self, hidden: Any) -> Any: ...

    def as_reference(self) -> AbstractContextManager[None]:
        """Returns a context within which the policy computes as it did before any update."""


class PPOTrainer:
    """Makes VAGEN's passes over a rollout: old log-probs and values, the reference's, the updates.

    Logits are computed only where a token was sampled, and the backward pass recomputes nothing.
    `forward_rows` and `backward_rows` are the microbatch sizes without and with gradients.
    """

    def __init__(
        self, policy: PeerPolicy, minibatch_size: int, forward_rows: int, backward_rows: int
    ) -> None:
        self._policy, self._minibatch_size = policy, minibatch_size
        self._forward_rows, self._backward_rows = forward_rows, backward_rows
        self._value_head = torch.nn.Linear(policy.model.lm_head.in_features, 1, device=DEVICE)
        self._trained = [weight for weight in policy.model.parameters() if weight.requires_grad]
        self._trained += self._value_head.parameters()
        self._optimiser = torch.optim.AdamW(self._trained, LEARNING_RATE, fused=True)

    def update(self, episodes: Episodes) -> float:
        """Learns from a rollout, and returns the last minibatch's gradient norm."""
        everyone = torch.arange(len(episodes.ids), device=DEVICE)
        with torch.no_grad():
            parts = everyone.split(self._forward_rows)
            old, _, values = torch.cat([self.score(episodes, rows) for rows in parts], dim=1)
            with self._policy.as_reference():
                reference = torch.cat([self.score(episodes, rows)[0] for rows in parts])
            targets = _targets(old, reference, values, turns=len(episodes.reply_slots))
        for minibatch in everyone.split(self._minibatch_size):
            for rows in minibatch.split(self._backward_rows):
                loss = _loss(self.score(episodes, rows, with_entropy=True), targets[:, rows])
                (loss / (len(minibatch) * old.shape[1])).backward()
            norm = torch.nn.utils.clip_grad_norm_(self._trained, 1.0)
            self._optimiser.step()
            self._optimiser.zero_grad()
        return float(norm)

    def score(self, episodes: Episodes, rows: Any, with_entropy: bool = False) -> Any:
        """Returns the sampled tokens' log-probs, entropies and values, stacked."""
        slots = episodes.reply_slots.ravel()
        hidden = self._policy.hidden_states(episodes, rows)[:, slots - 1]
        every = self._policy.logits(hidden).log_softmax(-1)
        chosen = every.gather(-1, episodes.ids[rows][:, slots, None])[..., 0]
        entropy = -(every.exp() * every).sum(-1) if with_entropy else torch.zeros_like(chosen)
        return torch.stack([chosen, entropy, self._value_head(hidden.float())[..., 0]])


def _targets(old: Any, reference: Any, values: Any, turns: int) -> Any:
    """Returns the old log-probs, old values, returns and advantages, stacked.

    The returns are bi-level GAE's, with both lambdas at 1 and no discount within a turn.
    """
    rewards = (-_KL * (old - reference)).unflatten(1, (turns, -1))
    rewards[..., -1] -= 0.1
    by_turn = rewards.flip(-1).cumsum(-1).flip(-1)
    for turn in reversed(range(turns - 1)):
        by_turn[:, turn] += _TURN_DISCOUNT * by_turn[:, turn + 1, -1:]
    returns = by_turn.flatten(1)
    advantages = returns - values
    advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    return torch.stack([old, values, returns, advantages])


def _loss(scores: Any, targets: Any) -> Any:
    """Returns PPO's loss summed over tokens, given their new log-probs, entropies and values."""
    (logprobs, entropy, values), (old, old_values, returns, gain) = scores, targets
    ratio = (logprobs - old).exp()
    policy = torch.maximum(-gain * ratio, -gain * ratio.clamp(1 - _CLIP, 1 + _CLIP))
    bounded = values.clamp(old_values - _VALUE_CLIP, old_values + _VALUE_CLIP)
    errors = torch.maximum((values - returns) ** 2, (bounded - returns) ** 2)
    return (policy + 0.5 * errors - _ENTROPY * entropy).sum()
