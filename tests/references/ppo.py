"""PPO in naive PyTorch: an episode at a time, no cache, no shared prefix, all logits."""

import re
from functools import cache, partial
from itertools import accumulate

import jax
import numpy as np
import peft
import torch

from tests.references import contexts, estimators, qwen
from vagen_jax.models.parameters import named_leaves


class Model:
    def __init__(self, collector, policy, critic=None):
        self.collector, self.critic = collector, critic and Model(collector, critic)
        weights, lora = jax.device_get(named_leaves(policy)), policy.config.lora
        self.body = qwen.build(
            collector.model.spec.config_json, qwen.state_dict(policy.config, weights)
        )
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

    def choices(self, context, frames, ids, allowed, temperature=1.0):
        _, logits = qwen.hidden_and_logits(self.body, context + ids, frames)
        scaled = logits[len(context) - 1 : -1] / temperature
        return torch.distributions.Categorical(logits=scaled.masked_fill(~allowed, -torch.inf))

    def surprises(self, context, frames, ids):
        choice = self.choices(context, frames, ids, torch.tensor(writable(self.collector.dialogue)))
        return -choice.log_prob(torch.tensor(ids))

    def read(self, trajectory, episode):
        """Per turn, any summary first: log-probs, entropies, values, and weights in the loss."""
        collector, turns = self.collector, {}
        for turn, is_summary, context, frames, ids in contexts.sayings(
            collector, trajectory, episode
        ):
            allowed = torch.tensor(allowed_tokens(collector.dialogue, tuple(ids), is_summary))
            choice = self.choices(
                context, frames, ids, allowed, collector.config.rollout.temperature
            )
            values = (self.critic or self).values(context + ids, frames)[len(context) - 1 : -1]
            weights = section_weights(collector, ids, is_summary) * (allowed.sum(-1) > 1)
            read = choice.log_prob(torch.tensor(ids)), choice.entropy(), values, weights
            turns.setdefault(turn, []).append(read)
        return [list(map(torch.cat, zip(*parts, strict=True))) for parts in turns.values()]


def section_weights(collector, ids, is_summary):
    """For valid replies, and an answer that weighs the most."""
    weights = collector.config.algorithm.section_weights
    if is_summary or weights.answer is None:
        return torch.full([len(ids)], weights.summary or weights.rest)
    pieces = [collector.dialogue.vocabulary.token_bytes[id_] for id_ in ids]
    start, end = re.search(b"<answer>(.*</answer>)", b"".join(pieces), re.DOTALL).span(1)
    ends = list(accumulate(map(len, pieces)))
    inside = [
        before < end and after > start for before, after in zip([0, *ends], ends, strict=False)
    ]
    return torch.where(torch.tensor(inside), weights.answer, weights.rest)


def writable(dialogue):
    tokenizer = dialogue.vocabulary.tokenizer
    allowed = np.arange(len(dialogue.vocabulary.token_bytes)) < len(tokenizer)
    allowed[list(tokenizer.added_tokens_decoder)] = False
    allowed[tokenizer.eos_token_id] = True
    return allowed


@cache
def allowed_tokens(dialogue, reply, is_summary=False):
    grammar = dialogue.distribution.grammar
    if grammar is None or is_summary:
        return np.tile(writable(dialogue), (len(reply), 1))
    masks, state = [], 0
    for place, token in enumerate(reply):
        mask, state = follow(grammar, state, token, dialogue.config.max_reply_tokens - place)
        masks.append(mask)
    return np.stack(masks)


@partial(jax.jit, static_argnums=0)
def follow(grammar, state, token, tokens_left):
    return grammar.allowed(state, tokens_left), grammar.advance(state, token)


def loss(collector, model, old_model, reference_model, trajectory):
    algorithm = collector.config.algorithm
    episodes = range(len(trajectory.ids))
    new = [model.read(trajectory, episode) for episode in episodes]
    with torch.no_grad():
        old = [old_model.read(trajectory, episode) for episode in episodes]
        reference = [reference_model.read(trajectory, episode) for episode in episodes]

    advantages, is_last = [], []
    for episode in episodes:
        rewards, values = [], [turn[2].tolist() for turn in old[episode]]
        for turn, (then, anchor) in enumerate(zip(old[episode], reference[episode], strict=True)):
            penalty = algorithm.kl_coef * (then[0] - anchor[0]) * (algorithm.kl_in == "reward")
            rewards.append((-penalty).tolist())
            rewards[-1][-1] += sum(
                float(part[episode, turn]) for part in trajectory.rewards.components.values()
            )
            is_last += [False] * (len(penalty) - 1) + [True]
        advantages += estimate(algorithm, rewards, values)

    def joined(reads):
        turns = [turn for episode in reads for turn in episode]
        return [torch.cat(column) for column in zip(*turns, strict=True)]

    logprobs, entropy, values, weights = joined(new)
    old_logprobs, _, old_values, _ = joined(old)
    advantages, by_turn = torch.tensor(advantages), algorithm.estimator == "turn_gae"
    returns, sample = advantages + old_values, advantages[is_last if by_turn else weights > 0]
    advantages = (advantages - sample.mean()) / (sample.var() + 1e-8).sqrt()

    ratio = (logprobs - old_logprobs).exp()
    replies = [turn[3] for episode in new for turn in episode]  # Their tokens' weights.
    sizes, upper = list(map(len, replies)), 1 + (algorithm.clip_high or algorithm.clip)
    if algorithm.loss == "gspo":
        pairs = zip((logprobs - old_logprobs).detach().split(sizes), replies, strict=True)
        shared = torch.cat([own[counts > 0].mean().exp().expand(len(own)) for own, counts in pairs])
        ratio = shared * (logprobs - logprobs.detach()).exp()
    clipped_ratio = ratio.clamp(1 - algorithm.clip, upper)
    gains = torch.minimum(ratio * advantages, clipped_ratio * advantages)
    if algorithm.dual_clip:
        is_bounded = (advantages < 0) & (ratio > algorithm.dual_clip)
        assert is_bounded.any(), "the dual clip must be exercised"
        gains = torch.where(is_bounded, algorithm.dual_clip * advantages, gains)
    if collector.config.recomputes_logprobs:
        sampled = torch.tensor(trajectory.generated.logprobs[trajectory.advantage_mask])
        gains = gains * (old_logprobs - sampled).exp().clamp(max=algorithm.importance_cap)
    moved = (values - old_values).clamp(-algorithm.value_clip, algorithm.value_clip)
    errors = torch.maximum((values - returns) ** 2, (old_values + moved - returns) ** 2)
    log_ratio = joined(reference)[0] - logprobs
    kl = (log_ratio.exp() - 1 - log_ratio) * (algorithm.kl_in == "loss")
    by_token = algorithm.kl_coef * kl - gains
    if algorithm.loss_mean == "sequence":
        shares = torch.cat([own / own.sum() for own in replies]) / len(replies)
    else:
        shares = weights / weights.sum()
    bonus = algorithm.entropy_coef * (weights * entropy).sum() / weights.sum()
    value_loss = 0.5 * (errors[is_last] if by_turn else errors).mean()
    total = (shares * by_token).sum() - bonus + algorithm.value_coef * value_loss
    return (
        total + envrl_loss(collector, model, trajectory)
        if collector.config.envrl.enabled
        else total
    )


def estimate(algorithm, rewards, values):
    by_token, by_turn = (algorithm.gamma, algorithm.lam), (algorithm.gamma_turn, algorithm.lam_turn)
    if algorithm.estimator == "masked_gae":
        return estimators.token_gae(sum(rewards, []), sum(values, []), *by_token)
    if algorithm.estimator == "turn_gae":
        return estimators.turn_gae([[sum(turn)] for turn in rewards], values, *by_turn)
    if algorithm.estimator == "mixed_gae":
        return estimators.mixed_gae(rewards, values, algorithm.lam, *by_turn, algorithm.mix)
    return estimators.bi_level_gae(rewards, values, *by_token, *by_turn)


def imitation_loss(collector, model, examples):
    """The cross-entropy of the tokens that the grammar leaves open, but for the thought's.

    The tag that closes an answer with room for more moves is left out too.
    """
    dialogue, taught = collector.dialogue, []
    for episode in range(len(examples.ids)):
        [(logprobs, _, _, weights)] = model.read(examples, episode)
        pieces = [dialogue.vocabulary.token_bytes[id_] for id_ in examples.reply_ids(episode, 0)]
        start, end = re.search(b"<think>(.*</think>)", b"".join(pieces)).span(1)
        ends = np.cumsum(list(map(len, pieces)))
        is_thought = (ends - list(map(len, pieces)) >= start) & (ends <= end)
        answer = re.search(b"<answer>(.*)</answer>", b"".join(pieces))
        has_room = answer[1].count(b",") + 1 < collector.config.env.max_actions_per_step
        is_early_stop = has_room & (np.arange(len(ends)) == np.argmax(ends > answer.end(1)))
        taught.append(logprobs[(weights > 0) & ~torch.tensor(is_thought | is_early_stop)])
    return -torch.cat(taught).mean()


def envrl_loss(collector, model, trajectory):
    """At step 0, before the weights decay."""
    examples = [
        contexts.transitions(collector, trajectory, *at) for at in np.argwhere(trajectory.played)
    ]
    state, action = (
        torch.cat([model.surprises(*example) for example in task]).mean()
        for task in zip(*examples, strict=True)
    )
    envrl = collector.config.envrl
    return envrl.state_prediction_coef * state + envrl.inverse_dynamics_coef * action
