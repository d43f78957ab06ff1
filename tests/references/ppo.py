"""PPO in naive PyTorch: an episode at a time, no cache, no shared prefix, all logits."""

import re
from functools import cache, partial

import jax
import numpy as np
import peft
import torch

from tests import tiny
from tests.references import estimators, qwen
from vagen_jax.models.parameters import named_leaves


class Model:
    def __init__(self, job, policy, critic=None):
        self.job, self.critic = job, critic and Model(job, critic)
        weights, lora = jax.device_get(named_leaves(policy)), policy.config.lora
        self.body = qwen.build(job.model.config_json, qwen.state_dict(policy.config, weights))
        self.originals = dict(self.body.named_parameters())
        self.added = {
            name: torch.tensor(weights[name], requires_grad=True)
            for name in ("value_head.kernel", "value_head.bias")
        }
        if lora:
            self._adapt(lora, weights)

    def _adapt(self, lora, weights):
        targets = rf".*language_model.*\.({'|'.join(lora.targets)})"
        settings = peft.LoraConfig(r=lora.rank, lora_alpha=lora.alpha, target_modules=targets)
        peft.inject_adapter_in_model(settings, self.body).requires_grad_(True)
        for name, weight in self.body.named_parameters():
            if found := re.fullmatch(
                r"model\.language_model\.(.*)\.lora_(A|B)\.default\.weight", name
            ):
                ours = f"decoder.{found[1]}.lora_{found[2].lower()}"
                weight.data, self.added[ours] = torch.tensor(weights[ours].T.copy()), weight

    def gradients(self):
        """Of every parameter, frozen or not. Ours go by our names, and in our layout."""
        added = {
            n: w.grad.T if "lora" in n else w.grad
            for n, w in self.added.items()
            if w.grad is not None
        }
        return {name: weight.grad for name, weight in self.originals.items()} | added

    def values(self, ids, frames):
        hidden, _ = qwen.hidden_and_logits(self.body, ids, frames)
        return (hidden @ self.added["value_head.kernel"] + self.added["value_head.bias"])[:, 0]

    def read(self, trajectory, episode):
        """Per turn: log-probs, entropies, values, and whether each token was a choice."""
        dialogue, ids = self.job.dialogue, tiny.row(self.job, trajectory, episode)
        turns = range(trajectory.played[episode].sum())
        frames = [dialogue.env.draw(trajectory.state_at(episode, turn)) for turn in turns]
        _, logits = qwen.hidden_and_logits(self.body, ids, frames)
        values = (self.critic or self).values(ids, frames)

        header = dialogue.vocabulary.tokenizer.encode("<|im_start|>assistant\n")
        starts = [at for at in range(len(ids)) if ids[max(at - len(header), 0) : at] == header]
        read = []
        for turn, start in zip(turns, starts, strict=True):
            reply = trajectory.reply_ids(episode, turn)
            assert ids[start : start + len(reply)] == reply
            before = slice(start - 1, start - 1 + len(reply))
            allowed = torch.tensor(allowed_tokens(dialogue, tuple(reply)))
            scaled = logits[before] / self.job.config.rollout.temperature
            choice = torch.distributions.Categorical(
                logits=scaled.masked_fill(~allowed, -torch.inf)
            )
            logprobs = choice.log_prob(torch.tensor(reply))
            read.append((logprobs, choice.entropy(), values[before], allowed.sum(-1) > 1))
        return read


@cache
def allowed_tokens(dialogue, reply):
    tokenizer, grammar = dialogue.vocabulary.tokenizer, dialogue.distribution.grammar
    if grammar is None:
        allowed = np.arange(len(dialogue.vocabulary.token_bytes)) < len(tokenizer)
        allowed[list(tokenizer.added_tokens_decoder)] = False
        allowed[tokenizer.eos_token_id] = True
        return np.tile(allowed, (len(reply), 1))
    masks, state = [], 0
    for place, token in enumerate(reply):
        mask, state = follow(grammar, state, token, dialogue.config.max_reply_tokens - place)
        masks.append(mask)
    return np.stack(masks)


@partial(jax.jit, static_argnums=0)
def follow(grammar, state, token, tokens_left):
    return grammar.allowed(state, tokens_left), grammar.advance(state, token)


def loss(job, model, old_model, reference_model, trajectory):
    algorithm = job.config.algorithm
    episodes = range(len(trajectory.ids))
    new = [model.read(trajectory, episode) for episode in episodes]
    with torch.no_grad():
        old = [old_model.read(trajectory, episode) for episode in episodes]
        reference = [reference_model.read(trajectory, episode) for episode in episodes]

    advantages = []
    for episode in episodes:
        rewards, values = [], [turn[2].tolist() for turn in old[episode]]
        for turn, (then, anchor) in enumerate(zip(old[episode], reference[episode], strict=True)):
            penalty = algorithm.kl_coef * (then[0] - anchor[0]) * (algorithm.kl_in == "reward")
            rewards.append((-penalty).tolist())
            rewards[-1][-1] += sum(float(part[episode, turn]) for part in trajectory.rewards)
        discounts = algorithm.gamma, algorithm.lam
        if algorithm.estimator == "masked_gae":
            advantages += estimators.token_gae(sum(rewards, []), sum(values, []), *discounts)
        else:
            discounts += algorithm.gamma_turn, algorithm.lam_turn
            advantages += estimators.bi_level_gae(rewards, values, *discounts)

    def joined(reads):
        turns = [turn for episode in reads for turn in episode]
        return [torch.cat(column) for column in zip(*turns, strict=True)]

    logprobs, entropy, values, chosen = joined(new)
    old_logprobs, _, old_values, _ = joined(old)
    advantages = torch.tensor(advantages)
    returns = advantages + old_values
    advantages = (advantages - advantages[chosen].mean()) / (advantages[chosen].var() + 1e-8).sqrt()

    ratio = (logprobs - old_logprobs).exp()
    clipped_ratio = ratio.clamp(1 - algorithm.clip, 1 + algorithm.clip)
    policy_loss = -torch.minimum(ratio * advantages, clipped_ratio * advantages)[chosen].mean()
    moved = (values - old_values).clamp(-algorithm.value_clip, algorithm.value_clip)
    errors = torch.maximum((values - returns) ** 2, (old_values + moved - returns) ** 2)
    log_ratio = joined(reference)[0] - logprobs
    kl = (log_ratio.exp() - 1 - log_ratio)[chosen].mean()
    return (
        policy_loss
        + algorithm.value_coef * 0.5 * errors.mean()
        - algorithm.entropy_coef * entropy[chosen].mean()
        + algorithm.kl_coef * kl * (algorithm.kl_in == "loss")
    )
