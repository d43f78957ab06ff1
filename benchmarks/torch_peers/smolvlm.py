"""The peer of `benchmark rollout` and `step`: transformers' SmolVLM, sampling with `generate`."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import torch
import transformers
from jaxtyping import Int

from vagen_jax.benchmarks.models.workload import PeerInputs, Workload
from vagen_jax.benchmarks.timing import Timing
from vagen_jax.benchmarks.torch_peers.device import DEVICE, synchronised_time, use_the_whole_machine
from vagen_jax.benchmarks.torch_peers.ppo import Episodes, PPOTrainer

_Slots = Int[np.ndarray, "turn token"]


class SmolVLMPolicy:
    """A SmolVLM in float32, of which only the language model is trained."""

    def __init__(self, inputs: PeerInputs) -> None:
        use_the_whole_machine()
        folder, (_, turns, side, *_) = inputs.model_folder, inputs.frames.shape
        auto_model = transformers.AutoModelForImageTextToText
        self.inputs = inputs
        self.model = auto_model.from_pretrained(folder, dtype=torch.float32).to(DEVICE)
        self.model.model.vision_model.requires_grad_(False)
        self.model.model.connector.requires_grad_(False)
        self.processor = transformers.AutoProcessor.from_pretrained(folder)
        images = self.processor.image_processor
        images.do_image_splitting = False
        images.size = images.max_image_size = {"longest_edge": side}
        image_tokens = int((inputs.ids[0] == self.model.config.image_token_id).sum())
        self.processor.image_seq_len = image_tokens // turns

    @torch.no_grad()
    def play(self, reply_slots: _Slots, keep_cache: bool, greedy: bool = False) -> Episodes:
        """Samples the tokens of `reply_slots`, which are the inputs' own or the first of them."""
        given = torch.tensor(self.inputs.ids, dtype=torch.long, device=DEVICE)
        ids, cache, frames = given[:, :0], None, []
        for turn, slots in enumerate(reply_slots):
            ids = torch.cat([ids, given[:, ids.shape[1] : slots[0]]], dim=1)
            images = [[frame] for frame in self.inputs.frames[:, turn]]
            processed = self.processor.image_processor(images, return_tensors="pt")
            frames.append(processed.pixel_values.to(DEVICE))
            result = self.model.generate(
                input_ids=ids,
                attention_mask=torch.ones_like(ids),
                pixel_values=frames[-1] if keep_cache else torch.cat(frames, dim=1),
                past_key_values=cache,
                max_new_tokens=len(slots),
                suppress_tokens=np.flatnonzero(self.inputs.banned).tolist(),
                eos_token_id=None,
                return_dict_in_generate=True,
                **({"do_sample": False} if greedy else {"do_sample": True, "top_k": 0}),
            )
            ids, cache = result.sequences, result.past_key_values if keep_cache else None
            del result
        return Episodes(ids, torch.cat(frames, dim=1), torch.tensor(reply_slots, device=DEVICE))

    def hidden_states(self, episodes: Episodes, rows: Any) -> Any:
        ids, frames = episodes.ids[rows], episodes.images[rows]
        outputs = self.model.model(input_ids=ids, pixel_values=frames, use_cache=False)
        return outputs.last_hidden_state

    def logits(self, hidden: Any) -> Any:
        return self.model.lm_head(hidden)

    @contextmanager
    def as_reference(self) -> Iterator[None]:
        trained, self.model = self.model, self._reference
        yield
        self.model = trained

    @cached_property
    def _reference(self) -> Any:
        """Copies the trained weights, before the first update. The frozen ones are shared."""
        frozen = {id(each): each for each in self.model.parameters() if not each.requires_grad}
        return copy.deepcopy(self.model, frozen).requires_grad_(False)


def rollouts(work: dict[str, Any], inputs_file: str, keep_cache: bool) -> dict[str, Timing]:
    """Returns the "episodes" per second of a rollout."""
    load, policy = Workload.parse(work), SmolVLMPolicy(PeerInputs.load(inputs_file))
    return _timed(load, policy.inputs.reply_slots, lambda slots: policy.play(slots, keep_cache))


def ppo_steps(work: dict[str, Any], inputs_file: str) -> dict[str, Timing]:
    """Returns the "episodes" per second of a whole step. As in VAGEN, each turn starts afresh."""
    load, policy = Workload.parse(work), SmolVLMPolicy(PeerInputs.load(inputs_file))
    trainer = PPOTrainer(policy, load.episodes, load.microbatch_size, load.microbatch_size)

    def step(slots: _Slots) -> None:
        trainer.update(policy.play(slots, keep_cache=False))

    return _timed(load, policy.inputs.reply_slots, step)


def _timed(load: Workload, slots: _Slots, run: Callable[[_Slots], object]) -> dict[str, Timing]:
    run(slots[:1, :2])  # Nothing is compiled, so a short call warms it up.
    rates = []
    for _ in range(load.rounds):
        began = synchronised_time()
        run(slots)
        rates.append(load.episodes / (synchronised_time() - began))
    return {"episodes": Timing.of(rates).with_costs()}
