"""transformers playing our episodes' tokens and frames, and PPO over them in plain PyTorch."""

import copy
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import transformers

from vagen_jax.benchmarks.timing import Timing, rate, seconds_of
from vagen_jax.benchmarks.workload import LEARNING_RATE, MATRIX_SIDE, Inputs, Workload

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
_CLIP, _VALUE_CLIP, _KL, _ENTROPY, _TURN_DISCOUNT = 0.2, 0.5, 0.001, 0.001, 0.95


class Episodes(NamedTuple):
    ids: Any  # [episode, token]
    pixels: Any  # [episode, turn, 3, height, width]
    generated: Any  # The columns of `ids` that were sampled.


def load_model(inputs: Inputs) -> tuple[Any, Any]:
    """With its processor. Only the language model is trained."""
    _use_the_whole_machine()
    folder, size = str(inputs.folder), {"longest_edge": inputs.frames.shape[2]}
    model = transformers.AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
    model.model.vision_model.requires_grad_(False)
    model.model.connector.requires_grad_(False)
    processor = transformers.AutoProcessor.from_pretrained(folder)
    images = processor.image_processor
    images.do_image_splitting, images.size, images.max_image_size = False, size, size
    processor.image_seq_len = int((inputs.prompts[0, 0] == model.config.image_token_id).sum())
    return model.to(DEVICE), processor


class Player:
    def __init__(self, inputs: Inputs) -> None:
        self.inputs, (self.model, self._processor) = inputs, load_model(inputs)

    @torch.no_grad()
    def play(self, turns: int, tokens: int, keep_cache: bool, greedy: bool = False) -> Episodes:
        inputs, cache, frames, generated = self.inputs, None, [], []
        ids = torch.tensor(inputs.prefix, device=DEVICE).repeat(len(inputs.prompts), 1)
        for turn in range(turns):
            prompts = inputs.prompts[:, turn]
            ids = torch.cat([ids, torch.tensor(prompts[:, prompts[0] >= 0], device=DEVICE)], dim=1)
            images = [[frame] for frame in inputs.frames[:, turn]]
            processed = self._processor.image_processor(images, return_tensors="pt")
            frames.append(processed.pixel_values.to(DEVICE))
            generated.append(ids.shape[1] + torch.arange(tokens, device=DEVICE))
            result = self.model.generate(
                input_ids=ids,
                attention_mask=torch.ones_like(ids),
                pixel_values=frames[-1] if keep_cache else torch.cat(frames, dim=1),
                past_key_values=cache,
                max_new_tokens=tokens,
                suppress_tokens=inputs.banned.tolist(),
                eos_token_id=None,
                return_dict_in_generate=True,
                **({"do_sample": False} if greedy else {"do_sample": True, "top_k": 0}),
            )
            ids, cache = result.sequences, result.past_key_values if keep_cache else None
            del result
        return Episodes(ids, torch.cat(frames, dim=1), torch.cat(generated))


class Trainer:
    """VAGEN's passes: rollout, old log-probs with values, the reference's, then the update."""

    def __init__(self, inputs: Inputs, microbatch_size: int) -> None:
        self.player, self._rows = Player(inputs), microbatch_size
        model = self.player.model
        frozen = {id(weight): weight for weight in model.parameters() if not weight.requires_grad}
        self._reference = copy.deepcopy(model, frozen).requires_grad_(False)
        self._value_head = torch.nn.Linear(model.lm_head.in_features, 1, device=DEVICE)
        self._trained = [weight for weight in model.parameters() if weight.requires_grad]
        self._trained += self._value_head.parameters()
        self._optimiser = torch.optim.AdamW(self._trained, LEARNING_RATE, fused=True)

    def step(self, turns: int, tokens: int) -> None:
        episodes, model = self.player.play(turns, tokens, keep_cache=False), self.player.model
        parts = torch.arange(len(episodes.ids)).split(self._rows)
        with torch.no_grad():
            old, _, values = torch.cat([self._score(model, episodes, p) for p in parts], dim=1)
            anchor = torch.cat([self._score(self._reference, episodes, p)[0] for p in parts])
            targets = ppo_targets(old, anchor, values, turns)
        for rows in parts:
            scores = self._score(model, episodes, rows, with_entropy=True)
            (ppo_loss(scores, targets[:, rows]) / old.numel()).backward()
        torch.nn.utils.clip_grad_norm_(self._trained, 1.0)
        self._optimiser.step()
        self._optimiser.zero_grad()

    def _score(self, model: Any, episodes: Episodes, rows: Any, with_entropy: bool = False) -> Any:
        """Log-probs, entropies and values, with logits only where a token was sampled."""
        ids = episodes.ids[rows]
        hidden = model.model(input_ids=ids, pixel_values=episodes.pixels[rows], use_cache=False)
        hidden = hidden.last_hidden_state[:, episodes.generated - 1]
        every = model.lm_head(hidden).log_softmax(-1)
        chosen = every.gather(-1, ids[:, episodes.generated, None])[..., 0]
        entropy = -(every.exp() * every).sum(-1) if with_entropy else torch.zeros_like(chosen)
        return torch.stack([chosen, entropy, self._value_head(hidden)[..., 0]])


def ppo_targets(old: Any, anchor: Any, values: Any, turns: int) -> Any:
    """Returns the old log-probs, old values, returns and advantages, stacked."""
    rewards, tokens = -_KL * (old - anchor), old.shape[1] // turns
    rewards[:, tokens - 1 :: tokens] -= 0.1
    returns = _bi_level_returns(rewards, turns)
    advantages = returns - values
    advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    return torch.stack([old, values, returns, advantages])


def ppo_loss(scores: Any, targets: Any) -> Any:
    """Returns the sum over tokens, given their new log-probs, entropies and values."""
    (logprobs, entropy, values), (old, old_values, returns, gain) = scores, targets
    ratio = (logprobs - old).exp()
    policy = torch.maximum(-gain * ratio, -gain * ratio.clamp(1 - _CLIP, 1 + _CLIP))
    bounded = values.clamp(old_values - _VALUE_CLIP, old_values + _VALUE_CLIP)
    errors = torch.maximum((values - returns) ** 2, (bounded - returns) ** 2)
    return (policy + 0.5 * errors - _ENTROPY * entropy).sum()


def rollouts(work: dict[str, Any], inputs_file: str, keep_cache: bool) -> dict[str, Timing]:
    player = Player(Inputs.load(inputs_file))
    return _rounds(work, lambda turns, tokens: player.play(turns, tokens, keep_cache))


def ppo_steps(work: dict[str, Any], inputs_file: str) -> dict[str, Timing]:
    return _rounds(work, Trainer(Inputs.load(inputs_file), work["microbatch_size"]).step)


def matrix_rate() -> dict[str, Timing]:
    """In GFLOP/s."""
    _use_the_whole_machine()
    matrix = torch.rand(MATRIX_SIDE, MATRIX_SIDE, device=DEVICE)
    timing = rate(lambda: (matrix @ matrix)[0, 0].item(), 2e-9 * MATRIX_SIDE**3, seconds=3)
    return {"gflops": timing._replace(peak_gib=0.0)}


def _use_the_whole_machine() -> None:
    if hasattr(os, "sched_getaffinity"):
        torch.set_num_threads(len(os.sched_getaffinity(0)))
    torch.backends.cuda.matmul.allow_tf32 = True


def _rounds(work: dict[str, Any], run: Callable[[int, int], object]) -> dict[str, Timing]:
    def whole() -> None:
        run(load.turns, load.reply_tokens)
        if DEVICE == "cuda":
            torch.cuda.synchronize()

    load = Workload.parse(work)
    run(1, 2)  # Nothing is compiled, so a short call warms it up.
    return {"episodes": Timing.of([load.episodes / seconds_of(whole) for _ in range(load.rounds)])}


def _bi_level_returns(rewards: Any, turns: int) -> Any:
    """With both lambdas at 1, and no discount within a turn."""
    returns = rewards.unflatten(1, (turns, -1)).flip(-1).cumsum(-1).flip(-1)
    for turn in reversed(range(turns - 1)):
        returns[:, turn] += _TURN_DISCOUNT * returns[:, turn + 1, -1:]
    return returns.flatten(1)
