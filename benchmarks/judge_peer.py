"""transformers as a judge: the same model, prompt and allowed answers, through `generate`."""

import copy
import os
from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from vagen_jax.judge.model.questions import Case, Question

Generator = Callable[[Sequence[Case]], list[str | None]]


def generators(folder: Path, question: Question, platform: str) -> dict[str, Generator]:
    """By name. Empty without a PyTorch that can run on JAX's `platform`."""
    if find_spec("torch") is None:
        return {}
    import torch

    if platform != "cpu" and not (platform == "gpu" and torch.cuda.is_available()):
        return {}
    peer = _Peer(folder, question, "cpu" if platform == "cpu" else "cuda")
    return {
        "transformers": partial(peer.generate, keep_prefix=False),
        "transformers, prefix kept": partial(peer.generate, keep_prefix=True),
    }


class _Peer:
    def __init__(self, folder: Path, question: Question, device: str) -> None:
        import torch
        from transformers import AutoModelForCausalLM, AutoTokenizer

        if hasattr(os, "sched_getaffinity"):  # As many threads as JAX takes.
            torch.set_num_threads(len(os.sched_getaffinity(0)))
        self._torch, self._question = torch, question
        self._device = device
        torch.backends.cuda.matmul.allow_tf32 = True  # The faster way, for the peer's sake.
        self._tokenizer = AutoTokenizer.from_pretrained(folder)
        self._model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        self._model.to(self._device)
        self._stop = self._tokenizer.eos_token_id
        self._options = [
            [(self._tokenizer.encode(text, add_special_tokens=False), ends) for text, ends in each]
            for each in question.options()
        ]
        self._prefix = self._encode(question.opening, add_generation_prompt=False)
        with torch.no_grad():
            ids = torch.tensor([self._prefix], device=self._device)
            self._prefix_cache = self._model(ids, logits_to_keep=1).past_key_values

    def generate(self, cases: Sequence[Case], keep_prefix: bool) -> list[str | None]:
        """A row stops with the last token of its answer, without a step for the stop token."""
        torch, kept = self._torch, len(self._prefix) * keep_prefix
        prompts = [
            self._encode(self._question.messages(c), add_generation_prompt=True) for c in cases
        ]
        width = max(map(len, prompts))
        # Padding goes on the left, or just after the part that is kept.
        padded = [p[:kept] + [-1] * (width - len(p)) + p[kept:] for p in prompts]
        ids, cache = torch.tensor(padded, device=self._device), None
        if keep_prefix:
            cache = copy.deepcopy(self._prefix_cache)
            cache.batch_repeat_interleave(len(cases))

        def is_done(rows: Any, *_: object, **__: object) -> Any:
            done = [not self._next_tokens(row[width:].tolist()) for row in rows]
            return torch.tensor(done, device=self._device)

        written = self._model.generate(
            ids.clamp(min=0),
            attention_mask=(ids >= 0).long(),
            past_key_values=cache,
            do_sample=False,
            max_new_tokens=sum(max(len(ids) for ids, _ in each) for each in self._options),
            pad_token_id=self._stop,
            prefix_allowed_tokens_fn=lambda _, row: (
                self._next_tokens(row[width:].tolist()) or [self._stop]
            ),
            stopping_criteria=[is_done],
        )
        return list(self._tokenizer.batch_decode(written[:, width:], skip_special_tokens=True))

    def _encode(self, messages: list[dict[str, str]], add_generation_prompt: bool) -> list[int]:
        return self._tokenizer.apply_chat_template(
            messages,
            add_generation_prompt=add_generation_prompt,
            enable_thinking=False,
            return_dict=False,
        )

    def _next_tokens(self, written: list[int]) -> list[int]:
        """Empty once the answer is whole."""
        for options in self._options:
            taken = [(ids, ends) for ids, ends in options if written[: len(ids)] == ids]
            if not taken:
                return [ids[len(written)] for ids, _ in options if ids[: len(written)] == written]
            [(ids, ends)] = taken
            if ends:
                break
            written = written[len(ids) :]
        return []
