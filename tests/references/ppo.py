"""PPO in naive PyTorch: an episode at a time, no cache, no shared prefix, all logits."""

from functools import cache, partial

import jax
import numpy as np
import torch

from tests import tiny
from tests.references import estimators, qwen
from vagen_jax.models.qwen2_5_vl.weights import to_state_dict


class Model:
    def __init__(self, job, policy):
        self.job = job
        self.body = qwen.build(job.model.config_json, to_state_dict(policy))
        self.value_kernel = torch.tensor(
            np.array(policy.value_head.kernel[...]), requires_grad=True
        )
        self.value_bias = torch.tensor(np.array(policy.value_head.bias[...]), requires_grad=True)

    def read(self, trajectory, episode):
        """Per turn: log-probs, entropies, values, and whether each token was a choice."""
        dialogue, ids = self.job.dialogue, tiny.row(self.job, trajectory, episode)
        turns = range(trajectory.played[episode].sum())
        frames = [dialogue.env.draw(trajectory.state_at(episode, turn)) for turn in turns]
        hidden, logits = qwen.hidden_and_logits(self.body, ids, frames)
        values = (hidden @ self.value_kernel + self.value_bias)[:, 0]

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
